package blockdev

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

// Its name tries to be an option and a shell command.
func blankFile(t *testing.T) Drive {
	drive := File(t.TempDir(), "/drives/-a it's; $(x).img", 512<<20)
	require.Nil(t, drive.Barred)
	return drive
}

func run(t *testing.T, stdin string, command ...string) {
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func writeAt(t *testing.T, path string, offset int64, data []byte) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt(data, offset)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

// lvmLabel is the sector that pvcreate writes, which takes only block devices.
func lvmLabel() []byte {
	sector := make([]byte, 512)
	copy(sector, "LABELONE\x01")
	sector[20] = 32
	copy(sector[24:], "LVM2 001"+strings.Repeat("u", 32))
	binary.LittleEndian.PutUint32(sector[16:], ^crc32.Update(^uint32(0xf597a6cf), crc32.IEEETable, sector[20:]))
	return sector
}

func TestADriveWithDataIsRefusedUntilItIsWipedAsAdvised(t *testing.T) {
	for name, c := range map[string]struct {
		fill   func(t *testing.T, path string)
		phrase string
	}{
		"ext4": {func(t *testing.T, p string) { run(t, "", "mkfs.ext4", "-q", p) }, "holds an ext4 filesystem."},
		"xfs":  {func(t *testing.T, p string) { run(t, "", "mkfs.xfs", "-q", p) }, "holds an xfs filesystem."},
		"swap": {func(t *testing.T, p string) { run(t, "", "mkswap", p) }, "holds a signature of swap."},
		"mbr":  {func(t *testing.T, p string) { run(t, "label: dos\n,", "sfdisk", "--no-tell-kernel", p) }, "holds a partition table (dos)."},
		"gpt":  {func(t *testing.T, p string) { run(t, "label: gpt\n,", "sfdisk", "--no-tell-kernel", p) }, "holds a partition table (gpt)."},
		"lvm":  {func(t *testing.T, p string) { writeAt(t, p, 512, lvmLabel()) }, "holds an LVM physical volume."},
		"raw":  {func(t *testing.T, p string) { writeAt(t, p, 1<<20-1, []byte{1}) }, "holds data of an unknown kind"},
		"gpt whose start was zeroed": {func(t *testing.T, p string) {
			run(t, "label: gpt\n,", "sfdisk", "--no-tell-kernel", p)
			writeAt(t, p, 0, make([]byte, 1<<20))
		}, "holds a partition table (gpt)."},
	} {
		t.Run(name, func(t *testing.T) {
			drive := blankFile(t)
			drive.Path = drive.LocalPath
			c.fill(t, drive.LocalPath)
			before, err := os.Stat(drive.LocalPath)
			require.NoError(t, err)

			verdict := drive.Examine(t.Context())
			require.Equal(t, v1alpha1.ReasonHoldsData, verdict.Reason, verdict.Message)
			require.Contains(t, verdict.Message, c.phrase)
			after, err := os.Stat(drive.LocalPath)
			require.NoError(t, err)
			require.Equal(t, before.ModTime(), after.ModTime())

			advice := verdict.Message[strings.Index(verdict.Message, "(wipefs")+1 : strings.LastIndex(verdict.Message, ")")]
			run(t, "", "sh", "-c", advice)
			require.Equal(t, v1alpha1.ReasonBlank, drive.Examine(t.Context()).Reason)
		})
	}
}

func TestWithoutEvidenceADriveIsNotBlank(t *testing.T) {
	drive := blankFile(t)
	require.Equal(t, v1alpha1.ReasonBlank, drive.Examine(t.Context()).Reason)

	partitioned := drive
	partitioned.Partitioned = true
	require.Equal(t, v1alpha1.ReasonHoldsData, partitioned.Examine(t.Context()).Reason)

	cutShort := drive
	cutShort.SizeBytes *= 2
	require.Equal(t, v1alpha1.ReasonUnreadable, cutShort.Examine(t.Context()).Reason)

	t.Setenv("PATH", t.TempDir())
	require.Equal(t, v1alpha1.ReasonUnreadable, drive.Examine(t.Context()).Reason)
}

func TestAnOpenFileIsInUse(t *testing.T) {
	drive := blankFile(t)
	require.False(t, drive.InUse())
	file, err := os.Open(drive.LocalPath)
	require.NoError(t, err)
	require.True(t, drive.InUse())
	require.NoError(t, file.Close())
	require.False(t, drive.InUse())
}

func TestFiles(t *testing.T) {
	root := t.TempDir()
	huge := File(root, "/a//huge.img", 16<<40)
	require.Nil(t, huge.Barred)
	require.InDelta(t, 16<<40, huge.SizeBytes, 4096)
	require.True(t, huge.Matches(v1alpha1.DriveSelector{File: &v1alpha1.FileDrive{Path: "/a//huge.img"}}))
	require.False(t, huge.Matches(v1alpha1.DriveSelector{Model: "*"}))
	info, err := os.Stat(huge.LocalPath)
	require.NoError(t, err)
	require.Less(t, info.Sys().(*syscall.Stat_t).Blocks, int64(100), "it is sparse")
	require.Equal(t, huge.SizeBytes, File(root, "/a/huge.img", MinBytes).SizeBytes, "a file keeps its size")

	notes := filepath.Join(root, "a/notes.txt")
	require.NoError(t, os.WriteFile(notes, []byte("mine"), 0o600))
	require.Contains(t, File(root, "/a/notes.txt", MinBytes).Barred.Message, "/a/notes.txt has a size of 4,")
	content, err := os.ReadFile(notes)
	require.NoError(t, err)
	require.Equal(t, "mine", string(content))

	require.NoError(t, os.Symlink(huge.LocalPath, filepath.Join(root, "a/link")))
	require.Contains(t, File(root, "/a/link", MinBytes).Barred.Message, "not a regular file")
	require.Contains(t, File(root, "/a/missing.img", 0).Barred.Message, "cannot be found")
	require.NoFileExists(t, filepath.Join(root, "a/missing.img"))
}
