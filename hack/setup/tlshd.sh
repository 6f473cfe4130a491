#!/usr/bin/env bash
# Builds tlshd, the kernel's helper for TLS handshakes, and prints its path. Debian 12 has no package of it.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

dir=$ORLOP_CACHE/ktls-utils
exec 8>"$dir.lock"
flock 8
if [ ! -e "$dir/src/tlshd/tlshd" ]; then
  apt_install build-essential autoconf automake pkg-config libglib2.0-dev libgnutls28-dev libkeyutils-dev libnl-genl-3-dev
  say "Building tlshd from Debian 13's source"
  rm -rf "$dir"
  mkdir -p "$dir"
  apt_source trixie ktls-utils "$dir"
  tar -xf "$dir"/ktls-utils_*.orig.tar.* -C "$dir" --strip-components 1
  (cd "$dir" && ./autogen.sh && ./configure --sysconfdir /etc && MAKEFLAGS='' make) &>"$dir.log" || {
    tail -n 30 "$dir.log" >&2
    die "tlshd did not build. The whole log is $dir.log."
  }
fi
echo "$dir/src/tlshd/tlshd"
