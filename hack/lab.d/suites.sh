# shellcheck shell=bash disable=SC2154 # common.sh sets the variables
# Runs the kuttl suites.

# The suite that watches the installation has to come first, and the one that takes drives away last.
list_suites() {
  local own_lab='upgrade|manual|hardware|hugepages|replace'
  echo install
  find "$ORLOP_ROOT/e2e/kuttl/suites" -mindepth 1 -maxdepth 1 -printf '%f\n' | grep -vxE "install|hot-plug|$own_lab" | sort
  echo hot-plug
}

run_suites() {
  local source=$ORLOP_ROOT/e2e/kuttl kuttl suite suites=("$@") started=false
  [ $# -gt 0 ] || mapfile -t suites < <(list_suites)
  for suite in "${suites[@]}"; do
    [[ $suite =~ ^[a-z0-9-]+$ && -d $source/suites/$suite ]] || die "there is no suite \"$suite\" in $source/suites."
  done
  kuttl=$("$ORLOP_ROOT/hack/setup/gotool.sh" kuttl)

  if ! is_up; then
    started=true
    up
  fi
  for suite in "${suites[@]}"; do run_suite "$kuttl" "$suite"; done
  if $started; then down; fi
}

run_suite() {
  local kuttl=$1 suite=$2 namespace=suite-$2 log=$lab/logs/suite-$2.log start=$SECONDS
  [[ $suite =~ ^(install|upgrade|manual)$ ]] || in_lab kubectl get storagecluster main &>/dev/null || install_orlop
  say "Running suite $suite"
  delete_namespace "$namespace"
  in_lab kubectl create namespace "$namespace" >/dev/null
  # kuttl and the suites write files where they run.
  rm -rf "${lab:?}/$namespace"
  cp -r "$ORLOP_ROOT/e2e/kuttl" "$lab/$namespace"
  in_lab env -C "$lab/$namespace" ORLOP_ROOT="$ORLOP_ROOT" \
    "$kuttl" test --test "^$suite\$" --namespace "$namespace" --suppress-log events 2>&1 |
    tee "$log" | sed -un '/| Ignoring /d; /| Skipping creation /d; /test step completed/d; s/^ *logger.go:[0-9]*: //p; /^ *case.go:/p' || die "suite $suite failed. The whole log is $log."
  # kuttl also succeeds when it runs nothing.
  grep -q -- "--- PASS: kuttl/harness/$suite " "$log" || die "kuttl did not run suite $suite. See $log."
  delete_namespace "$namespace"
  say "Suite $suite passed in $((SECONDS - start)) seconds"
}

delete_namespace() { in_lab kubectl delete namespace "$1" --ignore-not-found --timeout 10m >/dev/null; }
