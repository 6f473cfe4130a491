# shellcheck shell=bash disable=SC2154 # common.sh sets the variables
# Builds the guests' disks and container images with buildah, which needs no daemon and no registry.

store=$ORLOP_CACHE/images
debian_image=docker.io/library/debian:12-slim
orlop_image=localhost/orlop:dev
programs=$ORLOP_ROOT/bin/image
upstream_images=(registry.k8s.io/sig-storage/{csi-provisioner:v6.4.1,csi-resizer:v2.3.1,csi-snapshot-metadata:v1.0.0,{csi-snapshotter,snapshot-controller}:v8.7.1})
pause_image=localhost/lab-pause:dev
test_image=localhost/lab-test:dev

buildah() {
  command buildah --root "$store/storage" --runroot /run/orlop-buildah --storage-driver overlay "$@"
}

build_image() {
  local tag=$1
  shift
  logged "build-$(basename "${tag%:*}")" buildah build --isolation chroot --layers --pull-never --tag "$tag" "$@"
}

# Stands in for Debian's image, from this machine's mirror.
build_debian() {
  ! buildah inspect --type image "$debian_image" &>/dev/null || return 0
  say "Building a Debian 12 base image"
  local container tree
  container=$(buildah from scratch)
  tree=$(buildah mount "$container")
  logged debootstrap unshare --mount debootstrap --variant minbase bookworm "$tree" "$(debian_mirror)"
  apt-config dump Acquire::{http,https,Check-Valid-Until,Check-Date} >"$tree/etc/apt/apt.conf.d/50host"
  printf '%s\n' force-unsafe-io 'path-exclude /usr/share/'{doc,man,locale}'/*' >"$tree/etc/dpkg/dpkg.cfg.d/slim"
  echo 'DPkg::Post-Invoke {"rm -f /var/cache/apt/archives/*.deb /var/cache/apt/*.bin";};' >"$tree/etc/apt/apt.conf.d/50clean"
  rm -rf "$tree"/var/cache/apt/{archives/*.deb,*.bin} "$tree"/var/lib/apt/lists/* "$tree"/usr/share/{doc,locale}/*
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit --quiet --rm "$container" "$debian_image" >/dev/null
}

# Sets $guest to the folder that holds the kernel, the initrd, the root disk and the same files as a tree.
build_guest() {
  local source=$lab_source/guest key container tree suite=bookworm-backports
  ! has stock-kernel || suite=bookworm
  key=$(cd "$source" && find . "$kube_bin/kubelet" -type f -print0 | sort -z | xargs -0 cat | cksum | cut -d ' ' -f 1)
  guest=$store/guest-$suite-$key
  [ ! -e "$guest/root.img" ] || return 0
  say "Building the guests' disk"
  build_image "localhost/lab-guest:$suite" --build-arg "KERNEL_SUITE=$suite" --build-context "kube=$kube_bin" "$source"
  container=$(buildah from --pull-never "localhost/lab-guest:$suite")
  tree=$(buildah mount "$container")
  rm -rf "$guest"
  mkdir -p "$guest"
  cp -a "$tree" "$guest/tree"
  buildah rm "$container" >/dev/null
  # Either would make systemd think that it runs in a container, or under another name.
  rm -rf "$guest"/tree/{run/*,run/.containerenv,etc/hostname}
  mke2fs -q -t ext4 -d "$guest/tree" "$guest/root.new" 8G >/dev/null
  mv "$guest/root.new" "$guest/root.img"
}

build_support_images() {
  say "Building the pause, sidecar and test images"
  local tools image tool
  tools=$(dirname "$("$ORLOP_ROOT/hack/setup/gotool.sh" csi-sanity)")
  build_image "$pause_image" --target pause "$lab_source/images"
  for image in "${upstream_images[@]}"; do
    tool=$(basename "${image%:*}")
    "$ORLOP_ROOT/hack/setup/gotool.sh" "$tool" >/dev/null
    build_image "$image" --target upstream --build-arg "TOOL=$tool" --build-context "tools=$tools" "$lab_source/images"
  done
  build_image "$test_image" --target test --build-context "tools=$tools" "$lab_source/images"
}

build_orlop_image() {
  [ -d "$programs" ] || die "$programs is missing. Run \"make image-programs\" first."
  say "Building $orlop_image from the Dockerfile"
  build_image "$orlop_image" --build-context "programs=$programs" --file "$ORLOP_ROOT/Dockerfile" "$programs"
  buildah rmi --prune >/dev/null
}

# archive_images REPOSITORY TAG DIR
archive_images() {
  apt_install buildah debootstrap
  mkdir -p "$lab/logs"
  {
    flock 7
    orlop_image=$1:$2
    build_debian
    build_orlop_image
    build_image "$1-fio:$2" --target fio --file "$ORLOP_ROOT/Dockerfile" "$programs"
    buildah push --quiet "$1:$2" "oci-archive:$3/orlop-$2.oci.tar:$1:$2"
    buildah push --quiet "$1-fio:$2" "oci-archive:$3/orlop-fio-$2.oci.tar:$1-fio:$2"
  } 7>"$ORLOP_CACHE/images.lock"
}

# export_images DIR IMAGE...: writes an OCI layout. Buildah's own always has gzip, which only costs time here.
export_images() {
  local layout=$1 image digest
  shift
  rm -rf "$layout"
  mkdir -p "$layout/blobs/sha256"
  echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
  for image in "$@"; do
    buildah push --quiet --disable-compression --format oci "$image" "dir:$layout/image"
    digest=$(sha256sum "$layout/image/manifest.json" | cut -d ' ' -f 1)
    mv "$layout/image/manifest.json" "$layout/image/$digest"
    jq -n --arg name "$image" --arg digest "sha256:$digest" --argjson size "$(wc -c <"$layout/image/$digest")" \
      '{mediaType: "application/vnd.oci.image.manifest.v1+json", $digest, $size,
        annotations: {"io.containerd.image.name": $name}}'
    rm "$layout/image/version"
    mv "$layout"/image/* "$layout/blobs/sha256/"
  done | jq -s '{schemaVersion: 2, manifests: .}' >"$layout/index.json"
}

# Unpacks images on the host, with the guests' own containerd, into a disk that each guest starts from.
# An emulated CPU would take minutes.
build_image_disk() {
  say "Unpacking the images for the guests"
  export_images "$lab/layout" "$@"
  mkdir "$lab/containerd"
  tar -C "$lab/layout" -c . | logged unpack unshare --mount --net --pid --fork \
    "$lab_source/unpack-images" "$guest/tree" "$lab/containerd"
  mke2fs -q -t ext4 -d "$lab/containerd" "$lab/images.img" 16G >/dev/null
  rm -rf "$lab/layout" "$lab/containerd"
}

# Imports Orlop's image into running guests, sending only the layers that they lack.
import_orlop_image() {
  export_images "$lab/layout" "$orlop_image"
  for_each_node import_layout
  rm -rf "$lab/layout"
}

import_layout() {
  local archive=$1.tar
  guest_run "$1" ctr -n k8s.io content ls -q | sed 's/^sha256://' |
    tar -C "$lab/layout" --exclude-from - -cf "$lab/share/$archive" .
  guest_run "$1" ctr -n k8s.io images import "/mnt/lab/$archive" >/dev/null
  guest_run "$1" sync
  rm "$lab/share/$archive"
}
