#!/usr/bin/env bash
# Prints a folder with the last release, whose programs are in bin/image and whose hack/local runs.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

commit=912cf20
dir=$ORLOP_CACHE/previous-$commit
if [ ! -e "$dir/.built" ]; then
  say "Building commit $commit"
  mkdir -p "$dir"
  git -C "$ORLOP_ROOT" archive "$commit" | tar -x -C "$dir"
  make -C "$dir" image-programs >&2
  touch "$dir/.built"
fi
if [ ! -x "$dir/bin/orlop-local" ]; then
  CGO_ENABLED=0 go -C "$dir" build -o bin/orlop-local ./hack/localcluster >&2
fi
echo "$dir"
