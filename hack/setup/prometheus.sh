#!/usr/bin/env bash
# Prints the folder of Debian's prometheus and promtool. Installing the package would start a server.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

dir=$ORLOP_CACHE/prometheus
if [ ! -d "$dir" ]; then
  say "Unpacking Prometheus"
  fetched=$(mktemp -d "$dir.XXXX")
  cd "$fetched"
  as_root apt-get update -qq >&2
  apt-get -qq -o APT::Sandbox::User=root download prometheus >&2
  for package in ./*.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
  mv -T "$fetched" "$dir"
fi
echo "$dir/usr/bin"
