# shellcheck shell=bash disable=SC2154 # common.sh sets the variables
# Runs the kuttl suites through Chainsaw, which converts a copy of them.

run_suites() {
  local source=$ORLOP_ROOT/e2e/kuttl chainsaw suite suites=("$@")
  # The suite that watches the installation has to come first.
  [ $# -gt 0 ] || mapfile -t suites < <(echo install && find "$source/suites" -mindepth 1 -maxdepth 1 ! -name install -printf '%f\n' | sort)
  for suite in "${suites[@]}"; do
    [ -d "$source/suites/$suite" ] || die "there is no suite \"$suite\" in $source/suites."
  done
  chainsaw=$("$ORLOP_ROOT/hack/setup/gotool.sh" chainsaw)

  local started=false
  if ! is_up; then
    started=true
    up
  fi

  rm -rf "$lab/kuttl"
  cp -r "$source" "$lab/kuttl"
  for suite in "${suites[@]}"; do run_suite "$chainsaw" "$suite"; done
  if $started; then down; fi
}

run_suite() {
  local chainsaw=$1 suite=$2 dir=$lab/kuttl/suites/$2 start=$SECONDS timeout
  timeout=$(sed -n 's/^timeout: //p' "$lab/kuttl/kuttl-test.yaml")s
  # The converter exits with 0 even when it fails, and Chainsaw passes when it finds no test.
  logged migrate "$chainsaw" migrate kuttl tests --save --cleanup "$dir"
  [ -s "$dir/chainsaw-test.yaml" ] || die "suite $suite did not convert: $(<"$lab/logs/migrate.log")"

  [ "$suite" = install ] || in_lab kubectl get storagecluster main &>/dev/null || install_orlop
  say "Running suite $suite"
  in_lab env ORLOP_ROOT="$ORLOP_ROOT" ORLOP_LAB_DIR="$lab" "$chainsaw" test --no-color --test-dir "$dir" \
    --{apply,assert,cleanup,delete,error,exec}-timeout="$timeout" 2>&1 |
    tee "$lab/logs/suite-$suite.log" | sed '/^Version:/,/^Running tests/d' || die "suite $suite failed."
  say "Suite $suite passed in $((SECONDS - start)) seconds"
}
