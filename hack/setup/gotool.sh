#!/usr/bin/env bash
# Builds a tool that hack/tools/go.mod pins, once for each set of versions, and prints its path.
# That module has the same library versions as Orlop's, so that both share Go's build cache.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

name=${1:-}
case $name in
csi-provisioner) package=github.com/kubernetes-csi/external-provisioner/v6/cmd/csi-provisioner ;;
csi-resizer) package=github.com/kubernetes-csi/external-resizer/v2/cmd/csi-resizer ;;
csi-snapshotter | snapshot-controller) package=github.com/kubernetes-csi/external-snapshotter/v8/cmd/$name ;;
csi-snapshot-metadata) package=github.com/kubernetes-csi/external-snapshot-metadata/cmd/$name ;;
csi-sanity) package=github.com/kubernetes-csi/csi-test/v5/cmd/csi-sanity ;;
kuttl) package=github.com/kudobuilder/kuttl/cmd/kubectl-kuttl ;;
*) die "there is no tool \"$name\". Name one that hack/tools/go.mod lists." ;;
esac

source=$ORLOP_ROOT/hack/tools
dir=$ORLOP_CACHE/tools/$(cat "$source/go.mod" "$source/_kuttl/compat.go" | sha256sum | cut -c 1-12)

# Go's module cache is read-only, so a build that changes a module's source uses a copy.
copy_module() {
  go mod download "$1"
  cp -r --no-preserve mode "$(go list -m -f '{{.Dir}}' "$1")" copy
  go mod edit -replace "$1=./copy"
}

mkdir -p "$dir"
exec 8>"$dir.lock"
flock 8
if [ ! -x "$dir/$name" ]; then
  say "Building $name"
  rm -rf "$dir.build"
  mkdir "$dir.build"
  cd "$dir.build"
  cp "$source"/go.{mod,sum} .
  case $name in
  kuttl)
    copy_module github.com/kudobuilder/kuttl
    cp "$source/_kuttl/compat.go" copy/pkg/test/utils/
    ;;
  csi-snapshot-metadata)
    copy_module "${package%/cmd/*}"
    # Only its own tests use this, and it does not compile with the csi-test that is pinned here.
    rm copy/pkg/internal/runtime/test_harness.go
    ;;
  esac
  CGO_ENABLED=0 go build -ldflags '-s -w' -o program "$package" 2> >(grep -v '^go: downloading' >&2)
  mv program "$dir/$name"
  rm -rf "$dir.build"
fi
echo "$dir/$name"
