# shellcheck shell=bash disable=SC2154 # common.sh sets the variables
# The lab's network and its control plane, which run on the host.

# The namespace has no link to any other, so nothing in the lab can reach outside.
create_network() {
  local node
  ip netns add "$netns"
  ip -n "$netns" link set lo up
  ip -n "$netns" link add bridge0 address 52:54:00:77:00:01 type bridge
  ip -n "$netns" address add "$host_address/24" dev bridge0
  # The API server answers on its Service's address itself, which spares the guests kube-proxy.
  ip -n "$netns" address add "$api_service_address/32" dev lo
  ip -n "$netns" link set bridge0 up
  for node in "${all_nodes[@]}"; do
    ip -n "$netns" tuntap add "$node" mode tap
    ip -n "$netns" link set "$node" master bridge0 up
    ip -n "$netns" route add "10.78.${node#node-}.0/24" via "$(node_address "$node")"
  done
}

# certificate NAME SUBJECT [OPTION...]
certificate() {
  local name=$1 subject=$2
  shift 2
  logged openssl openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -subj "$subject" -keyout "$lab/$name.key" -out "$lab/$name.crt" "$@"
}

signed_certificate() {
  certificate "$@" -CA "$lab/ca.crt" -CAkey "$lab/ca.key" -addext basicConstraints=CA:FALSE
}

# kubeconfig NAME SUBJECT
kubeconfig() {
  signed_certificate "$@"
  cat <<YAML
apiVersion: v1
kind: Config
clusters:
  - name: lab
    cluster: {server: "https://$host_address", certificate-authority-data: $(base64 -w 0 "$lab/ca.crt")}
users:
  - name: lab
    user: {client-certificate-data: $(base64 -w 0 "$lab/$1.crt"), client-key-data: $(base64 -w 0 "$lab/$1.key")}
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
current-context: lab
YAML
}

create_credentials() {
  local node
  certificate ca /CN=lab
  certificate accounts /CN=accounts
  signed_certificate api /CN=api -addext "subjectAltName=IP:$host_address,IP:$api_service_address"
  kubeconfig admin /O=system:masters/CN=admin >"$lab/admin.kubeconfig"
  chmod 600 "$lab/admin.kubeconfig"
  for node in "${all_nodes[@]}"; do
    kubeconfig "$node" "/O=system:nodes/CN=system:node:$node" >"$lab/share/$node.kubeconfig"
  done
  ssh-keygen -q -t ed25519 -N '' -C lab -f "$lab/ssh"
  cp "$lab/ca.crt" "$lab/ssh.pub" "$lab/share/"
}

start_control_plane() {
  spawn etcd "$kube_bin/etcd" --data-dir "$lab/etcd"
  spawn kube-apiserver "$kube_bin/kube-apiserver" --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$host_address" --secure-port 443 --service-cluster-ip-range "${api_service_address%.*}.0/24" \
    --tls-cert-file "$lab/api.crt" --tls-private-key-file "$lab/api.key" --client-ca-file "$lab/ca.crt" \
    --authorization-mode Node,RBAC --allow-privileged \
    --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$lab/accounts.crt" \
    --service-account-signing-key-file "$lab/accounts.key" --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "$lab/admin.crt" --kubelet-client-key "$lab/admin.key" --kubelet-timeout 60s
  wait_for 180 "the API server" in_lab kubectl get --raw /readyz

  local client=(--kubeconfig "$lab/admin.kubeconfig" --leader-elect=false --secure-port 0) patience=()
  has defaults || patience=(--node-monitor-grace-period 3m)
  spawn kube-controller-manager "$kube_bin/kube-controller-manager" "${client[@]}" \
    --root-ca-file "$lab/ca.crt" --service-account-private-key-file "$lab/accounts.key" \
    --flex-volume-plugin-dir "$lab/flex" "${patience[@]}"
  spawn kube-scheduler "$kube_bin/kube-scheduler" "${client[@]}"
}
