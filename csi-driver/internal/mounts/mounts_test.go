package mounts_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/csi-driver/internal/mounts"
)

func TestAt(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Symlink("/", filepath.Join(dir, "root")))
	var table mounts.Table
	for _, path := range []string{"/proc", "/proc/", filepath.Join(dir, "root/proc")} {
		mount, err := table.At(path)
		require.NoError(t, err)
		require.Equal(t, "proc", mount.Type)
	}
	for _, path := range []string{dir, "/proc/self", filepath.Join(dir, "no/such/folder"), "relative"} {
		mount, err := table.At(path)
		require.NoError(t, err)
		require.Nil(t, mount)
	}
}
