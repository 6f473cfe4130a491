package drives

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/enginetest"
)

func TestAHungDriveIsUnreadableAndIsWaitedForOnce(t *testing.T) {
	dir := t.TempDir()
	engine := enginetest.New(filepath.Join(dir, "e.sock"))
	engine.Start(t)
	defer engine.Stop()
	// Opening a pipe blocks until it has a writer.
	pipe := filepath.Join(dir, "sda")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	drive := blockdev.Drive{Type: v1alpha1.DriveDisk, Path: "/dev/sda", LocalPath: pipe, SizeBytes: blockdev.MinBytes}

	e := &examiner{engine: engineclient.New(engine.Socket)}
	for _, e.timeout = range []time.Duration{50 * time.Millisecond, time.Hour} {
		finding, err := e.examine(t.Context(), drive)
		require.NoError(t, err)
		require.Equal(t, v1alpha1.ReasonUnreadable, finding.Reason)
		require.Contains(t, finding.Message, "/dev/sda does not answer")
	}

	require.NoError(t, os.Rename(pipe, pipe+".old"))
	require.NoError(t, os.Rename(blockdev.File(dir, "new", blockdev.MinBytes).LocalPath, pipe))
	writer, err := os.OpenFile(pipe+".old", os.O_RDWR, 0)
	require.NoError(t, err)
	apitest.Eventually(t, func(c *assert.CollectT) {
		finding, err := e.examine(t.Context(), drive)
		require.NoError(c, err)
		require.Equal(c, v1alpha1.ReasonBlank, finding.Reason)
	})
	require.NoError(t, writer.Close())
}

func TestNoDriveIsBlankWithoutTheEnginesProbe(t *testing.T) {
	dir := t.TempDir()
	e := &examiner{engine: engineclient.New(filepath.Join(dir, "none.sock")), timeout: time.Minute}
	_, err := e.examine(t.Context(), blockdev.File(dir, "a.img", blockdev.MinBytes))
	require.ErrorContains(t, err, "none.sock")
}
