# shellcheck shell=bash disable=SC2034 # the lab's other files use the variables
# Where a lab keeps its state, and how its processes are started and stopped.

lab_name=${ORLOP_LAB:-demo}
[[ $lab_name =~ ^[a-z0-9-]{1,20}$ ]] || die "ORLOP_LAB is \"$lab_name\". Use up to 20 small letters, digits and dashes."
lab_source=$ORLOP_ROOT/hack/lab.d
lab=$ORLOP_CACHE/labs/$lab_name
netns=orlop-$lab_name
kube_bin=$ORLOP_CACHE/kube/bin
control_plane=(etcd kube-apiserver kube-controller-manager kube-scheduler)
nodes=(node-1 node-2 node-3)
# It has no drives, and no power until it is asked for.
compute_node="node-4"
# These have drives, and no power either.
spare_nodes=(node-5 node-6 node-7)
all_nodes=("${nodes[@]}" "$compute_node" "${spare_nodes[@]}")
host_address=10.77.0.1
api_service_address=10.96.0.1

# What the flags of "up" ask for. Each becomes a file, which the guests and the suites see too.
traits=()
has() { [ -e "$lab/share/$1" ]; }

node_address() { echo "10.77.0.1${1#node-}"; }

# Runs a command inside the lab's network, as the cluster's administrator.
in_lab() {
  nsenter --net="/run/netns/$netns" env -u http_proxy -u https_proxy -u HTTP_PROXY -u HTTPS_PROXY \
    KUBECONFIG="$lab/admin.kubeconfig" KUBECACHEDIR="$lab/kubectl" ORLOP_LAB="$lab_name" ORLOP_LAB_DIR="$lab" \
    PATH="$ORLOP_ROOT/bin:$kube_bin:$PATH" "$@"
}

# logged NAME COMMAND...: shows the command's output only if it fails.
logged() {
  local log=$lab/logs/$1.log
  shift
  "$@" &>"$log" || {
    tail -n 30 "$log" >&2
    die "$1 failed. The whole log is $log."
  }
}

# spawn NAME COMMAND...: starts a process that outlives this script.
spawn() {
  local name=$1
  shift
  nsenter --net="/run/netns/$netns" setsid "$@" </dev/null &>>"$lab/logs/$name.log" &
  echo $! >"$lab/$name.pid"
  disown
  wait_for 10 "$name to start. See $lab/logs/$name.log" running "$name"
}

# A process id may be reused, but not by a process inside the lab's network.
running() {
  [ -e "$lab/$1.pid" ] && [ "/proc/$(<"$lab/$1.pid")/ns/net" -ef "/run/netns/$netns" ]
}

stop() {
  running "$1" || return 0
  local pid
  pid=$(<"$lab/$1.pid")
  kill -KILL "$pid"
  wait_for 60 "$1 to end" ended "$pid"
  rm "$lab/$1.pid"
}

# Files stay locked until the last thread has gone. Only a zombie's own thread is left then.
ended() { [ "$(find "/proc/$1/task" -mindepth 1 -maxdepth 1 | wc -l)" -le 1 ] && [ ! -e "/proc/$1/ns/net" ]; }

# wait_for SECONDS WHAT COMMAND...
wait_for() {
  local limit=$1 what=$2 start=$SECONDS
  shift 2
  until "$@" &>/dev/null; do
    ((SECONDS - start < limit)) || die "waited $limit seconds for $what."
    sleep $((SECONDS - start < 2 ? 0 : 2)).1
  done
}

# for_each_node COMMAND...: runs it for all nodes at once, with the node as its last argument.
for_each_node() {
  local node pid pids=() status=0
  for node in "${nodes[@]}"; do
    "$@" "$node" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || status=1; done
  return $status
}
