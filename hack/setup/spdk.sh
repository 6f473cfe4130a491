#!/usr/bin/env bash
# Builds SPDK once and prints its folder. SPDK_DIR names a tree that is already built instead.
# SPDK_SOURCE and SPDK_HASH choose another source, as spdk-source.sh describes.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

release=26.01
# The default target is this machine's CPU.
flags=(
  --target-arch=corei7 --disable-tests --disable-unit-tests --disable-examples
  --without-vhost --without-virtio --without-nvme-cuse --without-fsdev --without-aio-fsdev
  --with-rdma --with-dpdk-compressdev --with-idxd
)
# SPDK's own list lacks NVIDIA's cards.
drivers=bus/pci,bus/vdev,bus/auxiliary,mempool/ring,common/qat,common/mlx5,compress/qat,compress/mlx5,compress/isal
export DPDKBUILD_FLAGS="-Denable_drivers=$drivers -Ddisable_drivers=crypto/qat"
# A flush that finds a host's socket full repeats itself, but SPDK forgets that it is pending. Each answer then starts
# another, until they slow the engine or fill its ring of messages.
mend_flush='/^tcp_sock_flush_cb/,/^}/ s/^\(\s*\)spdk_thread_send_msg/\1tqpair->pending_flush = true;\n&/'

check_version() {
  grep -q "^${release//./\\.}" "$1/VERSION" ||
    die "$1 holds SPDK $(cat "$1/VERSION"), and Orlop needs $release. Build SPDK $release with the flags and the change in $0, and set SPDK_DIR to its folder."
}

[ "$(uname -m)" = x86_64 ] ||
  die "this machine is $(uname -m), and the engine builds only on x86_64. Run \"make image\", which has Docker emulate that."

apt_install build-essential meson ninja-build python3-pyelftools python3-jinja2 python3-tabulate nasm \
  libnuma-dev libaio-dev uuid-dev libssl-dev libjson-c-dev libkeyutils-dev liblz4-dev libibverbs-dev librdmacm-dev \
  libncurses-dev autoconf automake libtool help2man pkg-config patchelf libclang-dev xz-utils \
  debian-archive-keyring

if [ -n "${SPDK_DIR:-}" ]; then
  check_version "$SPDK_DIR"
  echo "$SPDK_DIR"
  exit
fi

variant=${SPDK_HASH:-}
[[ ${SPDK_SOURCE:-} != *'#'* ]] || variant=${variant:-upstream}
dir=$ORLOP_CACHE/spdk-$release-$(cksum <<<"${flags[*]} $DPDKBUILD_FLAGS $mend_flush" | cut -d ' ' -f 1)${variant:+-${variant:0:12}}
exec 8>"$dir.lock"
flock 8
if [ ! -e "$dir/.built" ]; then
  say "Fetching SPDK $release"
  rm -rf "$dir"
  "$ORLOP_ROOT/hack/setup/spdk-source.sh" "$dir"
  check_version "$dir"
  # Ceph's changes use a log flag that only Ceph's own code registers.
  reservations=$dir/lib/nvmf/subsystem_rbd_resrv.c
  [ ! -e "$reservations" ] || echo 'SPDK_LOG_REGISTER_COMPONENT(reservation)' >>"$reservations"
  sed -i "$mend_flush" "$dir/lib/nvmf/tcp.c"

  say "Building SPDK $release, which takes about four minutes on two cores"
  (
    cd "$dir"
    # Debian's Python has the modules installed above.
    export PATH=/usr/bin:$PATH
    ./configure "${flags[@]}" && MAKEFLAGS='' make -j"$(nproc)"
  ) >"$dir.log" 2>&1 || {
    tail -n 30 "$dir.log" >&2
    die "SPDK did not build. The whole log is $dir.log."
  }
  touch "$dir/.built"
fi
echo "$dir"
