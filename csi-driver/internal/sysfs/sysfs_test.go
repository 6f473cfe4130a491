package sysfs_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"orlop.io/orlop/csi-driver/internal/sysfs"
)

// The test runs itself again with a network namespace, and so a sysfs, of its own.
func TestSysfsAsInKind(t *testing.T) {
	dir := os.Getenv("ORLOP_TEST_SYSFS")
	if dir == "" {
		args := []string{"--mount", "--net", os.Args[0], "-test.run", "^" + t.Name() + "$", "-test.v"}
		if os.Geteuid() != 0 {
			args = append([]string{"--map-root-user"}, args...)
		}
		command := exec.CommandContext(t.Context(), "unshare", args...)
		command.Env = append(os.Environ(), "ORLOP_TEST_SYSFS="+t.TempDir())
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS")
		return
	}
	node, pod := filepath.Join(dir, "node"), filepath.Join(dir, "pod")
	write := func(sys string) error { return os.WriteFile(filepath.Join(sys, "class/net/lo/mtu"), []byte("1500"), 0) }
	require.NoError(t, os.Mkdir(node, 0o700))
	require.NoError(t, os.Mkdir(pod, 0o700))
	require.NoError(t, unix.Mount("sysfs", node, "sysfs", 0, ""))
	require.NoError(t, unix.Mount("", node, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	require.NoError(t, unix.Mount(node, pod, "", unix.MS_BIND, ""))
	require.ErrorIs(t, write(pod), unix.EROFS)

	require.NoError(t, sysfs.MakeWritable(pod))
	require.NoError(t, write(pod))
	require.ErrorIs(t, write(node), unix.EROFS)
}
