# shellcheck shell=bash
# Shared by the suites' scripts. kuttl sets NAMESPACE, and hack/lab sets ORLOP_ROOT and ORLOP_LAB_DIR.
set -euo pipefail
shopt -s inherit_errexit

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

lab() { "$ORLOP_ROOT/hack/lab" "$@"; }

# lab_has TRAIT: such as "defaults" after "hack/lab up --defaults".
lab_has() { [ -e "$ORLOP_LAB_DIR/share/$1" ]; }

# kubectl, in the suite's namespace.
k() { kubectl --namespace "$NAMESPACE" "$@"; }

# eventually WHAT COMMAND...
eventually() {
  local what=$1 deadline=$((SECONDS + 1200))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || fail "waited twenty minutes for $what"
    sleep 3
  done
}

# in_phase POD PHASE: ends the test at once if the pod has failed.
in_phase() {
  local phase
  phase=$(k get pod "$1" -o 'jsonpath={.status.phase}')
  if [ "$phase" = Failed ]; then
    k logs "$1" --all-containers --ignore-errors --tail 200 >&2
    fail "pod $1 failed"
  fi
  [ "$phase" = "$2" ]
}

# says PATTERN COMMAND...: prints the lines of the command's output that match.
says() { grep -E "$1" <<<"$("${@:2}")"; }

condition() { kubectl get storagecluster main -o "jsonpath={.status.conditions[?(@.type==\"$1\")].${2:-status}}"; }
is_healthy() { [ "$(condition Healthy)" = "$1" ]; }
configure() { kubectl patch storagecluster main --type merge --patch "{\"spec\": $1}"; }

# Restarts all node pods together, so nothing may be attached.
configure_at_once() {
  configure "$1"
  eventually "the rollout" says False condition UpToDate
  kubectl delete pods -n orlop-system -l app.kubernetes.io/name=orlop-node-agent
}

# drives FIELD: those that are in use, each with that field of its status.
drives() { kubectl get drives -o json | jq -r ".items[].status | select(.role) | \"\(.serial) \(.$1)\"" | sort; }
layout() { drives role && drives driver && kubectl get storagenodes -o 'jsonpath={..status.store}'; }

# on NODE SCRIPT
on() { lab ssh "$1" sh -c "$2" </dev/null; }
vfio_devices() { on "$1" 'find /sys/bus/pci/drivers/vfio-pci -name "0000:*" | wc -l'; }
transports() { on "$1" 'cat /sys/class/nvme-fabrics/ctl/nvme*/transport | sort -u'; }

# verifies POD: waits for two more lines from a pod that prints one for each round, so for one whole round.
verifies() {
  eventually "pod $1 to run" in_phase "$1" Running
  eventually "pod $1 to verify its data" has_lines "$1" $(($(count_lines "$1") + 2))
}
has_lines() { in_phase "$1" Running && (($(count_lines "$1") >= $2)); }
# fio adds a notice to each round.
count_lines() { k logs "$1" | sed '/^fio: only root/d' | wc -l; }

boot_id() { kubectl get node "$1" -o 'jsonpath={.status.nodeInfo.bootID}'; }
has_rebooted() { [ "$(boot_id "$1")" != "$2" ]; }

# shutdowns NODE: counts them on its console, which shows one long before Kubernetes does.
shutdowns() { grep -c 'reboot: Restarting system' "$ORLOP_LAB_DIR/logs/$1.log" || true; }
has_shut_down_since() { (($(shutdowns "$1") > $2)); }

# claim NAME SIZE [FIELDS]: the fields, in YAML's flow style, are added to the spec or replace its class and mode.
claim() {
  local spec=${3:-}
  [[ $spec == *storageClassName* ]] || spec="storageClassName: orlop, $spec"
  [[ $spec == *accessModes* ]] || spec="accessModes: [ReadWriteOnce], $spec"
  k apply -f - <<<"---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: $1}, spec: {resources: {requests: {storage: $2}}, $spec}}"
}

# idle_pod NAME NODE CLAIM...: has each claim at /NAME, or a raw one at /dev/NAME, for in_pod. Group 6 owns the devices.
idle_pod() {
  local name mounts='' devices='' volumes=''
  for name in "${@:3}"; do
    volumes+="{name: $name, persistentVolumeClaim: {claimName: $name}},"
    if [ "$(k get pvc "$name" -o 'jsonpath={.spec.volumeMode}')" = Block ]; then
      devices+="{name: $name, devicePath: /dev/$name},"
    else
      mounts+="{name: $name, mountPath: /$name},"
    fi
  done
  k apply -f - <<<"---
{apiVersion: v1, kind: Pod, metadata: {name: $1}, spec: {
  nodeSelector: {kubernetes.io/hostname: $2}, restartPolicy: Never, terminationGracePeriodSeconds: 1, volumes: [$volumes],
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch, supplementalGroups: [6]},
  containers: [{name: main, image: 'localhost/lab-test:dev', workingDir: /tmp, command: [sleep, infinity],
    volumeMounts: [$mounts], volumeDevices: [$devices]}]}}"
}

in_pod() { k exec "$1" -- sh -ec "$2"; }

# load NAME NODE: a pod and a claim of that name, which write and verify until they meet an error.
load() {
  sed "s/{name: load}/{name: $1}/; s/^metadata: {name: data}/metadata: {name: $1}/; s/claimName: data/claimName: $1/; s/node-4/$2/" \
    "$ORLOP_ROOT/e2e/kuttl/manifests/block-load.yaml" | k apply -f -
}

# host_keys NODE: prints the different keys that the kernel's controllers hold, with "none" for those without.
host_keys() { on "$1" 'cat /sys/class/nvme-fabrics/ctl/nvme*/dhchap_secret 2>/dev/null | sort -u'; }
