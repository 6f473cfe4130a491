#!/usr/bin/env bash
# Builds a Go tool that a module in hack/tools pins, once for each set of versions, and prints its path.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

name=${1:-}
flags=()
case $name in
csi-provisioner) module=csi package=github.com/kubernetes-csi/external-provisioner/v6/cmd/csi-provisioner ;;
csi-sanity) module=csi package=github.com/kubernetes-csi/csi-test/v5/cmd/csi-sanity ;;
chainsaw)
  module=chainsaw package=github.com/kyverno/chainsaw
  # It shares no libraries with Orlop and its speed does not matter, so spare the optimizer.
  flags=('-gcflags=all=-N -l -dwarf=false')
  ;;
*) die "there is no tool \"$name\". Name csi-provisioner, csi-sanity or chainsaw." ;;
esac

cd "$ORLOP_ROOT/hack/tools/$module"
program=$ORLOP_CACHE/tools/$module-$(sha256sum go.mod | cut -c 1-12)/$name
mkdir -p "$(dirname "$program")"
exec 8>"$program.lock"
flock 8
if [ ! -x "$program" ]; then
  say "Building $name"
  go mod download
  CGO_ENABLED=0 GOGC=400 go build "${flags[@]}" -ldflags '-s -w' -o "$program.new" "$package"
  mv "$program.new" "$program"
fi
echo "$program"
