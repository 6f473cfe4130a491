#!/usr/bin/env bash
# Prints a folder with the last release, and its programs in bin/image.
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
echo "$dir"
