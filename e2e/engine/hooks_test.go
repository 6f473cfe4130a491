package engine_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/node-agent/enginepb"
)

// With its hooks, an engine would lose this write, and overwrite the volume.
func TestTheReleasedEngineIgnoresTestHooks(t *testing.T) {
	t.Setenv("ORLOP_TEST_DRIVES", "forgetful-no-log-flush")
	t.Setenv("ORLOP_TEST_LOAD", "volume-0")
	engines, volumes := cluster(t, "127.0.0.1", 256*mib, 1, 1, anyPath)
	e, data := engines[0], noise(mib)
	require.NoError(t, e.connect(volumes[0]).Write(0, data))
	e.kill()
	e.start()
	e.serve()
	e.apply(&enginepb.Catalog{Volumes: volumes})
	require.NoError(t, expect(e.connect(volumes[0]), 0, data))
}

func TestTheReleasedEngineNamesNoTestHook(t *testing.T) {
	program, err := os.ReadFile("../../bin/orlop-engine")
	require.NoError(t, err)
	for _, text := range []string{"ORLOP_TEST_", "forgetful"} {
		require.False(t, bytes.Contains(program, []byte(text)), "bin/orlop-engine contains %q", text)
	}
}
