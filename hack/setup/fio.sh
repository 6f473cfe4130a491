#!/usr/bin/env bash
# Installs fio, builds SPDK's bdev plugin for it once, and prints the plugin's path.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

spdk=$("$ORLOP_ROOT/hack/setup/spdk.sh")
apt_install fio

dir=$ORLOP_CACHE/fio-plugin-$(dpkg-query -W -f '${Version}' fio)-$(cat - "$0" <<<"$spdk" | cksum | cut -d ' ' -f 1)
exec 8>"$dir.lock"
flock 8
if [ ! -e "$dir/spdk_bdev" ]; then
  say "Building SPDK's plugin for $(fio --version)"
  rm -rf "$dir"
  mkdir -p "$dir/fio"
  # The plugin uses fio's own structures, so it needs the source of this very version.
  apt_source bookworm fio "$dir"
  tar -xf "$dir"/fio_*.orig.tar.?z -C "$dir/fio" --strip-components 1
  # No option of the plugin turns hugepages off.
  sed 's/opts.name = "fio";/& opts.no_huge = true; opts.no_pci = true;/' "$spdk/app/fio/bdev/fio_plugin.c" >"$dir/plugin.c"

  whole=()
  for name in bdev_nvme bdev nvme accel keyring_file sock sock_posix env_dpdk event event_{bdev,accel,iobuf,keyring,sock,vmd}; do
    whole+=("$spdk/build/lib/libspdk_$name.a")
  done
  for name in eal mempool_ring bus_pci; do
    whole+=("$spdk/dpdk/build/lib/librte_$name.a")
  done
  (
    cd "$dir/fio"
    ./configure --disable-native &&
      cc -O2 -shared -fPIC -D_GNU_SOURCE -I. -I"$spdk/include" -o ../plugin.so ../plugin.c -Wl,-z,nodelete \
        -Wl,--whole-archive "${whole[@]}" -Wl,--no-whole-archive \
        -Wl,--start-group "$spdk"/build/lib/libspdk_*.a "$spdk"/dpdk/build/lib/librte_*.a -Wl,--end-group \
        "$spdk/isa-l/.libs/libisal.a" "$spdk/isa-l-crypto/.libs/libisal_crypto.a" \
        -lssl -lcrypto -lnuma -luuid -llz4 -libverbs -lrdmacm -lm
  ) >"$dir.log" 2>&1 || {
    tail -n 30 "$dir.log" >&2
    die "The plugin did not build. The whole log is $dir.log."
  }
  mv "$dir/plugin.so" "$dir/spdk_bdev"
fi
echo "$dir/spdk_bdev"
