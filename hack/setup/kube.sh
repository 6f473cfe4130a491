#!/usr/bin/env bash
# Installs the Kubernetes programs, etcd, Helm and golangci-lint once, and prints their folder.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

kubernetes=1.34.3
helm=4.2
dir=$ORLOP_CACHE/kube
kubernetes_programs=(kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl)

installed() {
  local program
  for program in "${kubernetes_programs[@]}" etcd etcdctl helm golangci-lint; do
    [ -x "$dir/bin/$program" ] || return 1
  done
}

from_conda_forge() {
  micromamba create -q -y -p "$dir" -c conda-forge --override-channels \
    kubernetes-{server,node,client}="$kubernetes" kubernetes-helm="$helm" etcd golangci-lint=2.12 >&2
}

# unpack URL PATTERN: takes programs from the top folder of a release's tarball.
unpack() {
  curl -fsSL "$1" | tar -xz -C "$dir/bin" --strip-components 1 --wildcards "*/$2"
}

from_releases() {
  local program etcd=v3.6.5 lint=2.12.2
  apt_install ca-certificates curl
  mkdir -p "$dir/bin"
  for program in "${kubernetes_programs[@]}"; do
    curl -fsSL -o "$dir/bin/$program" "https://dl.k8s.io/release/v$kubernetes/bin/linux/amd64/$program"
    chmod +x "$dir/bin/$program"
  done
  unpack "https://github.com/etcd-io/etcd/releases/download/$etcd/etcd-$etcd-linux-amd64.tar.gz" 'etcd*'
  unpack "https://get.helm.sh/helm-v$helm.0-linux-amd64.tar.gz" helm
  unpack "https://github.com/golangci/golangci-lint/releases/download/v$lint/golangci-lint-$lint-linux-amd64.tar.gz" golangci-lint
}

exec 8>"$dir.lock"
flock 8
if ! installed; then
  say "Installing Kubernetes $kubernetes, etcd, Helm and golangci-lint"
  rm -rf "$dir"
  trap 'rm -rf "$dir"' EXIT
  if command -v micromamba >/dev/null; then from_conda_forge; else from_releases; fi
  trap - EXIT
fi
echo "$dir/bin"
