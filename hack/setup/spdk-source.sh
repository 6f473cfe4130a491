#!/usr/bin/env bash
# usage: spdk-source.sh DIR
# Puts SPDK's source into the new folder DIR, if it has the hash that is expected.
#
#   SPDK_SOURCE              Is                                                SPDK_HASH
#   empty                    The copy in Debian's source package of Ceph       The tree's; by default the one below
#   A path or URL of a .tar  That package's tarball, as from Debian's archive  The same
#   REPOSITORY#TAG           A git repository, with its submodules             The tag's commit; by default v26.01's
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

# Of the tree in ceph_20.2.4+ds.orig.tar.xz. Built trees are not named after it: delete yours when you change it.
tested=d3c13521e2b2d01bf54468f92d5ef354dd04b9162b76aacb3de107708524e4b8
# Of the tag v26.01 in SPDK's own repository.
upstream=2ef883ef96e79c3cc16da02f667a7a58c2453f2f

dir=$1 source=${SPDK_SOURCE:-}
work=$dir.download
tree=$work/tree
rm -rf "$work"
mkdir -p "$tree"
trap 'rm -rf "$work"' EXIT

# Covers names, contents and links, and not the times and owners that each new tarball changes.
hash_tree() {
  (
    cd "$tree"
    find . ! -type d -printf '%y %p %l\0' | LC_ALL=C sort -z
    find . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
  ) | sha256sum | cut -d ' ' -f 1
}

from_ceph() {
  tar -xf "$1" -C "$tree" --strip-components 5 --wildcards '*/src/nvmeof/gateway/spdk/*'
  found=$(hash_tree) expected=${SPDK_HASH:-$tested}
}

case $source in
'')
  # No registry packages SPDK, but this package holds all of it.
  apt_source forky ceph "$work"
  source=$(basename "$work"/ceph_*.orig.tar.*)
  from_ceph "$work/$source"
  ;;
*'#'*)
  apt_install git
  git -c advice.detachedHead=false clone --quiet --depth 1 --branch "${source##*#}" -- "${source%#*}" "$tree"
  found=$(git -C "$tree" rev-parse HEAD) expected=${SPDK_HASH:-$upstream}
  # The commit names those of its submodules.
  [ "$found" != "$expected" ] || git -C "$tree" submodule --quiet update --init --depth 1
  ;;
*://*.tar*)
  apt_install ca-certificates curl
  curl -fsSL -o "$work/ceph.tar" "$source"
  from_ceph "$work/ceph.tar"
  ;;
*.tar*) from_ceph "$source" ;;
*) die "SPDK_SOURCE is \"$source\". Name a git repository as REPOSITORY#TAG, or a tarball of Ceph's source." ;;
esac

[ "$found" = "$expected" ] ||
  die "SPDK from $source has the hash $found, and not $expected, so it was not built. Choose another source with SPDK_SOURCE and SPDK_HASH, which hack/setup/spdk-source.sh describes."
mv -T "$tree" "$dir"
