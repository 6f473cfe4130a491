#!/usr/bin/env bash
# Runs shellcheck on every shell script in the checkout, found by its first line.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

apt_install shellcheck
cd "$ORLOP_ROOT"
find . \( -name .git -o -name target -o -path ./bin \) -prune -o -type f -print0 |
  xargs -0 awk '/^#!.*[ \/](ba)?sh$|^# shellcheck shell=/ { print FILENAME } { nextfile }' |
  xargs -d '\n' shellcheck --external-sources --source-path SCRIPTDIR
