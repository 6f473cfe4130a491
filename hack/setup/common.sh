# shellcheck shell=bash
# Shared by the set-up scripts. Everything that they fetch or build lives outside the checkout.

ORLOP_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
ORLOP_CACHE=${ORLOP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/orlop}
export ORLOP_ROOT ORLOP_CACHE
mkdir -p "$ORLOP_CACHE"

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
  local package missing=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "Installing ${missing[*]}"
  (
    flock 9
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
  ) 9>"$ORLOP_CACHE/apt.lock" >/dev/null
}

# Prints the Debian mirror that this machine uses.
debian_mirror() {
  (
    flock 9
    as_root apt-get update -qq >&2
    # shellcheck disable=SC2016 # apt expands this, not the shell
    apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Label: Debian' | sort -u | head -n 1
  ) 9>"$ORLOP_CACHE/apt.lock"
}

# apt_source SUITE PACKAGE DIR: downloads a source package's tarballs, leaving the machine's apt lists alone.
apt_source() {
  local suite=$1 package=$2 dir=$3
  local state=$dir/apt
  mkdir -p "$state/lists/partial" "$state/cache/archives/partial"
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $suite main" >"$state/sources.list"
  local options=(-qq -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state/cache" -o APT::Sandbox::User=root)
  apt-get "${options[@]}" update
  (cd "$dir" && apt-get "${options[@]}" source --tar-only "$package" >/dev/null)
}
