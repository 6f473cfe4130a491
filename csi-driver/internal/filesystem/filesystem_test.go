package filesystem

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func sparseFile(t *testing.T, size int64) string {
	path := filepath.Join(t.TempDir(), "device")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, size))
	return path
}

func poke(t *testing.T, path string, offset int64, data string) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte(data), offset)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func requireFound(t *testing.T, path string, expected Found) {
	t.Helper()
	found, err := Probe(t.Context(), path)
	require.NoError(t, err)
	require.Equal(t, expected, found)
}

func TestProbe(t *testing.T) {
	const size = 16 << 20
	requireFound(t, sparseFile(t, size), Found{Zeros: true})
	requireFound(t, sparseFile(t, 4096), Found{Zeros: true})

	for _, offset := range []int64{0, 1<<20 - 1, size - 1<<20, size - 1} {
		path := sparseFile(t, size)
		poke(t, path, offset, "x")
		requireFound(t, path, Found{})
	}

	partitioned := sparseFile(t, size)
	poke(t, partitioned, 446, "\x00\x00\x00\x00\x83\x00\x00\x00\x00\x08\x00\x00\x00\x08\x00\x00")
	poke(t, partitioned, 510, "\x55\xaa")
	requireFound(t, partitioned, Found{Signature: "dos"})

	for _, unreadable := range []string{t.TempDir(), sparseFile(t, 0), "/nonexistent"} {
		_, err := Probe(t.Context(), unreadable)
		require.ErrorContains(t, err, "cannot read", unreadable)
	}
}

func TestFormatAtTheLeastSize(t *testing.T) {
	for fsType, test := range map[Type]struct {
		describe []string
		features []string
	}{
		Ext4: {[]string{"dumpe2fs", "-h"}, []string{
			"features: has_journal ext_attr dir_index filetype meta_bg extent 64bit flex_bg sparse_super " +
				"large_file huge_file dir_nlink extra_isize metadata_csum Filesystem flags",
			"Block size: 4096",
		}},
		// The four words say which features a kernel must know.
		XFS: {
			[]string{"xfs_db", "-r", "-c", "sb 0", "-c", "print sectsize features_compat features_ro_compat features_incompat features_log_incompat"},
			[]string{"sectsize = 4096 features_compat = 0 features_ro_compat = 0xd features_incompat = 0xb features_log_incompat = 0"},
		},
	} {
		least, _ := fsType.Sizes()
		path := sparseFile(t, least)
		// The second time is a resumed format.
		for _, zeroed := range []bool{true, false} {
			require.NoError(t, fsType.Format(t.Context(), path, least, zeroed))
			requireFound(t, path, Found{Signature: string(fsType)})
			require.NoError(t, fsType.Repair(t.Context(), path))
			description, err := run(t.Context(), test.describe[0], append(test.describe[1:], path)...)
			require.NoError(t, err)
			for _, feature := range test.features {
				require.Contains(t, strings.Join(strings.Fields(description), " "), feature)
			}
		}
	}
}

// 8 TiB, because a file on ext4 ends short of 16.
func TestALargeFormatWritesLittle(t *testing.T) {
	const size = 8 << 40
	for fsType, most := range map[Type]int64{Ext4: 32 << 20, XFS: 280 << 20} {
		path := sparseFile(t, size)
		require.NoError(t, fsType.Format(t.Context(), path, size, true))
		var stat syscall.Stat_t
		require.NoError(t, syscall.Stat(path, &stat))
		require.Less(t, stat.Blocks*512, most, fsType)
	}
}

func TestAnUnfinishedXFSShows(t *testing.T) {
	path := sparseFile(t, 300<<20)
	require.NoError(t, XFS.Format(t.Context(), path, 300<<20, true))
	_, err := run(t.Context(), "xfs_db", "-x", "-c", "sb 0", "-c", "write -d inprogress 1", path)
	require.NoError(t, err)
	requireFound(t, path, Found{Signature: "xfs", Unfinished: true})
}

func TestRepair(t *testing.T) {
	path := sparseFile(t, 16<<20)
	require.NoError(t, Ext4.Format(t.Context(), path, 16<<20, true))
	damage := func(request string) {
		for _, request := range []string{request, "ssv state 0"} {
			_, err := run(t.Context(), "debugfs", "-w", "-R", request, path)
			require.NoError(t, err)
		}
	}
	damage("sif <11> links_count 7")
	require.NoError(t, Ext4.Repair(t.Context(), path))
	_, err := run(t.Context(), "e2fsck", "-fn", path)
	require.NoError(t, err)

	damage("clri <2>")
	require.ErrorContains(t, Ext4.Repair(t.Context(), path), "run `e2fsck "+path+"`")
}
