#!/usr/bin/env bash
# Prints a folder with the oldest commit that can be upgraded from, and its programs in bin/image.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

commit=39e83b3
dir=$ORLOP_CACHE/previous-$commit
if [ ! -e "$dir/bin/image/orlop-engine" ]; then
  say "Building commit $commit"
  mkdir -p "$dir"
  git -C "$ORLOP_ROOT" archive "$commit" | tar -x -C "$dir"
  make -C "$dir" image-programs >&2
fi
# Today's Dockerfile wants it, though that commit does not run it.
[ -e "$dir/bin/image/tlshd" ] || cp "$("$ORLOP_ROOT/hack/setup/tlshd.sh")" "$dir/bin/image/tlshd"
echo "$dir"
