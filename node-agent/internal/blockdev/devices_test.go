//go:build devices

// These tests need root, for loop devices and mounts: make test-devices

package blockdev

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func mount(t *testing.T, words ...string) (dir string) {
	dir = t.TempDir()
	run(t, "", append(append([]string{"mount"}, words...), dir)...)
	t.Cleanup(func() { require.NoError(t, exec.Command("umount", dir).Run()) })
	return dir
}

func loopDevice(t *testing.T, dir string, sizeBytes int64, sector string) Drive {
	output, err := exec.Command("losetup", "--find", "--show", "--sector-size", sector, File(dir, "/medium", sizeBytes).LocalPath).CombinedOutput()
	require.NoError(t, err, "%s", output)
	path := strings.TrimSpace(string(output))
	t.Cleanup(func() { require.NoError(t, exec.Command("losetup", "--detach", path).Run()) })
	return Drive{Type: v1alpha1.DriveDisk, Path: path, LocalPath: path, SizeBytes: sizeBytes}
}

// A loop device on tmpfs can unmap blocks. One on ramfs can neither discard nor zero them, as many drives cannot.
func TestADeviceIsZeroedWhateverItCanDo(t *testing.T) {
	for filesystem, sector := range map[string]string{"tmpfs": "4096", "ramfs": "512"} {
		t.Run(filesystem, func(t *testing.T) {
			dir := mount(t, "-t", filesystem, "none")
			wipeInPieces(t, loopDevice(t, dir, MinBytes+pageBytes, sector))
			require.False(t, anyPiece(t, filepath.Join(dir, "medium"), hasAnything))
		})
	}
}

// Writing it whole would not fit.
func TestALargeDeviceThatCanUnmapIsNotWrittenWhole(t *testing.T) {
	drive := loopDevice(t, mount(t, "-t", "tmpfs", "-o", "size=16m", "none"), 8<<40, "512")
	writeLabel(t, drive.LocalPath, oldCache)
	writeAt(t, drive.LocalPath, 5<<40, []byte(secret))
	require.NoError(t, drive.Wipe(t.Context()))
	left, err := drive.read(5<<40, pageBytes)
	require.NoError(t, err)
	require.True(t, isZeros(left))
}

func TestAWipedFileLeavesNothingOnItsFilesystemsDevice(t *testing.T) {
	under := loopDevice(t, mount(t, "-t", "tmpfs", "none"), MinBytes, "512")
	run(t, "", "mkfs.ext4", "-q", under.Path)
	drive := File(mount(t, under.Path), "/a.img", MinBytes)
	fill(t, drive)
	run(t, "", "sync", drive.LocalPath)
	isReadable := func() bool {
		_, err := under.read(0, pageBytes) // This empties the page cache.
		require.NoError(t, err)
		return anyPiece(t, under.Path, hasSecret)
	}
	require.True(t, isReadable())
	require.NoError(t, drive.Wipe(t.Context()))
	require.False(t, isReadable())
}

func TestADeviceThatIsHeldIsNotWiped(t *testing.T) {
	drive := loopDevice(t, t.TempDir(), MinBytes, "512")
	fill(t, drive)
	holder, err := os.OpenFile(drive.Path, os.O_RDONLY|os.O_EXCL, 0)
	require.NoError(t, err)
	require.ErrorContains(t, drive.Wipe(t.Context()), "busy")
	require.NoError(t, holder.Close())
	require.Nil(t, drive.HalfWiped())
}
