#!/usr/bin/env bash
# Prints a folder with other projects' CRDs, against which tests check the chart's objects.
set -euo pipefail
# shellcheck source=hack/setup/common.sh
. "$(dirname "$0")/common.sh"

cert_manager=github.com/cert-manager/cert-manager@v1.21.3
prometheus_operator=github.com/prometheus-operator/prometheus-operator@v0.85.0
dir=$ORLOP_CACHE/crds-${cert_manager#*@}-${prometheus_operator#*@}

if [ ! -d "$dir" ]; then
  fetched=$(mktemp -d "$dir.XXXX")
  cd "$fetched"
  go mod download "$cert_manager" "$prometheus_operator"
  modules=$(go env GOMODCACHE)
  cp "$modules/$cert_manager/deploy/crds/cert-manager.io_certificates.yaml" \
    "$modules/$prometheus_operator"/example/prometheus-operator-crd/monitoring.coreos.com_{podmonitors,prometheusrules}.yaml .
  mv -T "$fetched" "$dir"
fi
echo "$dir"
