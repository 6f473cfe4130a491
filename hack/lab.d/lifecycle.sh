# shellcheck shell=bash disable=SC2154 # the lab's other files set the variables
# Starting, inspecting and stopping a lab.

is_up() { running kube-apiserver; }

prepare() {
  apt_install buildah curl debootstrap e2fsprogs fdisk iproute2 jq openssh-client openssl qemu-system-x86 qemu-utils socat tcpdump
  "$ORLOP_ROOT/hack/setup/kube.sh" >/dev/null
  mkdir -p "$lab/logs"
  {
    flock 7
    build_debian
    build_guest
    build_support_images
  } 7>"$ORLOP_CACHE/images.lock"
}

# Writes the StorageCluster, the chart's values and kubelet's settings.
write_settings() {
  local edits=
  ! has hardware || edits+="/^  nodeOverrides:/,\$d;"
  ! has defaults || edits+='/Emulated guests stall/d; /^  failureTimeout:/d;'
  sed "$edits" "$lab_source/storagecluster.yaml" >"$lab/storagecluster.yaml"
  cp "$lab_source/kubelet.yaml" "$lab/share/"
  if ! has defaults; then
    cp "$lab_source/relaxed/values.yaml" "$lab/"
    cat "$lab_source/relaxed/kubelet.yaml" >>"$lab/share/kubelet.yaml"
  fi
}

# From here on, a failure or an interrupt takes the lab down again.
up() {
  trap clean_up_failure EXIT
  trap 'exit 130' HUP INT TERM
  down
  rm -rf "$lab"
  mkdir -p "$lab/logs" "$lab/share"
  chmod 700 "$lab"
  local node trait
  for trait in "${traits[@]}"; do touch "$lab/share/$trait"; done
  write_settings

  prepare
  {
    flock 7
    build_orlop_image
    build_image_disk "$debian_image" "$pause_image" "${upstream_images[@]}" "$test_image" "$orlop_image"
  } 7>"$ORLOP_CACHE/images.lock"

  say "Starting the control plane and ${#nodes[@]} guests"
  create_network
  create_credentials
  for node in "${all_nodes[@]}"; do create_disks "$node"; done
  for_each_node power_on
  start_control_plane
  for_each_node wait_for_node
  in_lab kubectl label nodes "${nodes[@]}" lab/storage=true >/dev/null
  say "The nodes are Ready"
}

# Keeps the logs.
down() {
  local name
  for name in "${all_nodes[@]}" "${control_plane[@]}"; do stop "$name"; done
  [ ! -e "/run/netns/$netns" ] || ip netns delete "$netns"
  [ ! -d "$lab" ] || find "$lab" -mindepth 1 -maxdepth 1 ! -name logs -exec rm -rf {} +
}

clean_up_failure() {
  local result=$?
  ((result != 0)) || return 0
  jobs -p | xargs -r kill 2>/dev/null || true
  # Above 128 is a signal: the user wants to stop, not to read.
  if ((result < 128)) && is_up; then diagnose 2>&1 | tee "$lab/logs/diagnosis.log" >&2 || true; fi
  down
  say "Stopped the lab after a failure. Its logs are in $lab/logs."
}

status() {
  local name
  for name in "${control_plane[@]}" "${all_nodes[@]}"; do
    printf '%-24s %s\n' "$name" "$(running "$name" && echo running || echo stopped)"
  done
  echo
  in_lab kubectl get nodes,pods --all-namespaces -o wide
}

diagnose() {
  local node pod kubectl=(in_lab kubectl --request-timeout 30s)
  status || true
  "${kubectl[@]}" get storageclusters,storagenodes,drives,volumes.orlop.io,volumeattachments,pvc --all-namespaces || true
  say "Warnings"
  "${kubectl[@]}" events --all-namespaces --types Warning | tail -n 30 || true
  for pod in $("${kubectl[@]}" get pods -n orlop-system -o name); do
    say "$pod"
    "${kubectl[@]}" logs -n orlop-system "$pod" --all-containers --prefix --tail 15 || true
    "${kubectl[@]}" logs -n orlop-system "$pod" --all-containers --prefix --tail 15 --previous --ignore-errors 2>/dev/null |
      grep -v 'not found$' || true
  done
  for node in "${all_nodes[@]}"; do
    [ -e "$lab/logs/$node.log" ] || continue
    say "$node: its console, and errors from its journal"
    tail -n 15 "$lab/logs/$node.log" || true
    ! running "$node" || guest_run "$node" journalctl -q -o cat -n 10 --grep '^E[0-9]{4} |level=error' </dev/null || true
  done
}

install_orlop() { in_lab "$ORLOP_ROOT/hack/demo/install" "$lab/storagecluster.yaml"; }

import_programs() {
  local node
  nodes=()
  for node in "${all_nodes[@]}"; do ! running "$node" || nodes+=("$node"); done
  {
    flock 7
    build_orlop_image
    say "Importing it into the guests"
    import_orlop_image
  } 7>"$ORLOP_CACHE/images.lock"
}

reload() {
  import_programs
  in_lab kubectl delete pods --all -n orlop-system
}

demo() {
  is_up || up
  install_orlop
  in_lab "$ORLOP_ROOT/hack/demo/show"
  local prefix=
  [ "$lab_name" = demo ] || prefix="ORLOP_LAB=$lab_name "
  cat <<TEXT

The cluster is still running, in a network of its own.

  ${prefix}hack/lab kubectl get storageclusters,drives,pvc,pods
  ${prefix}hack/lab shell    # a shell in which kubectl and helm reach it
  ${prefix}hack/lab down     # stop it and delete its data
TEXT
}
