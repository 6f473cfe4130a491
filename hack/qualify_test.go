// Package hack_test tries the scripts in a repository of their own.
package hack_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// shell runs a script in the folder, and returns what it printed.
func shell(t *testing.T, dir, script string) (string, error) {
	command := exec.CommandContext(t.Context(), "bash", "-euc", script)
	hack, err := filepath.Abs(".")
	require.NoError(t, err)
	command.Dir, command.Env = dir, append(os.Environ(), "HACK="+hack, "ORLOP_CACHE="+t.TempDir(), "MAKEFLAGS=", "SPDK_SOURCE=", "SPDK_HASH=",
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@example.com")
	output, err := command.CombinedOutput()
	return string(output), err
}

func succeed(t *testing.T, dir, script string) string {
	t.Helper()
	output, err := shell(t, dir, script)
	require.NoError(t, err, output)
	return strings.TrimSpace(output)
}

func fail(t *testing.T, dir, script string) string {
	t.Helper()
	output, err := shell(t, dir, script)
	require.Error(t, err, output)
	return output
}

// Each build differs from the last, and each suite notes that it ran.
const makefile = `
SHELL := bash
include hack/make/qualify.mk
.PHONY: build build-go image-programs spdk kube-tools stop-test-lab
build: build-go
build-go:
	@date +%s%N >bin/orlop-agent; echo build >>bin/ran
good: build
	@echo good$(SEEDS) >>bin/ran
flaky: build
	@echo flaky >>bin/ran; cmp bin/orlop-agent bin/expected
interrupted:
	@kill -TERM $$(cut -d ' ' -f 4 /proc/$$PPID/stat); false
rebuilding:
	@$(MAKE) build
editing:
	@touch edit
test-lab-one stop-test-lab:
	@echo $@ >>bin/ran
`

func TestQualify(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "Makefile"), []byte(makefile), 0o600))
	first := succeed(t, dir, `mkdir hack; cp -r "$HACK"/{qualify,make,setup} hack; echo /bin/ >.gitignore
		git init -q; git add .; git commit -qm first; git rev-parse --short=7 HEAD`)
	ran := func() []string { return strings.Fields(succeed(t, dir, "touch bin/ran; cat bin/ran; rm bin/ran")) }

	// A failure stops no other suite, and a suite cannot be shortened.
	table := fail(t, dir, "make qualify SUITES='flaky good' SEEDS=1")
	require.Equal(t, []string{"build", "flaky", "good"}, ran())
	require.Regexp(t, `\| flaky +\| failed +\| +\d \| never `, table)
	require.Regexp(t, `\| good +\| passed +\| +\d \| `+first, table)

	// It resumes with what has not passed, on the same programs.
	table = succeed(t, dir, "cp bin/orlop-agent bin/expected; make build; rm bin/ran; make qualify SUITES='flaky good'")
	require.Equal(t, []string{"flaky"}, ran())
	require.Contains(t, table, "2 of 2 suites have passed on "+first)

	succeed(t, dir, "make qualify SUITES=test-lab-one")
	require.Equal(t, []string{"stop-test-lab", "test-lab-one", "stop-test-lab"}, ran())

	for _, c := range []struct{ suite, refusal string }{{"interrupted", "Error 130"}, {"rebuilding", "programs in bin changed"}, {"editing", "has changes"}} {
		require.Contains(t, fail(t, dir, "make qualify SUITES="+c.suite), c.refusal)
		require.Regexp(t, c.suite+` +\| not run`, fail(t, dir, "make qualify-table SUITES="+c.suite))
	}
	require.Contains(t, fail(t, dir, "rm bin/ran; make qualify SUITES=good"), "has changes")

	// A new commit starts anew, and the table still says where a suite last passed.
	succeed(t, dir, "git add edit; git commit -qm second")
	require.Regexp(t, `\| good +\| not run +\| +\| `+first, fail(t, dir, "make qualify-table SUITES=good"))
	succeed(t, dir, "make qualify SUITES=good")
	require.Equal(t, []string{"build", "good"}, ran())
}
