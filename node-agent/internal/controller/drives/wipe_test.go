package drives

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/statedir"
)

func TestWipeTakesOnlyIdleDrivesOfThatCluster(t *testing.T) {
	own, other, dir := uuid.NewString(), uuid.NewString(), t.TempDir()
	starts := map[string]string{"/a": "ORLOPDRV.." + own, "/b": "ORLOPDRV.." + own, "/theirs": "ORLOPDRV.." + other + own, "/unlabelled": own}
	starts["/reused"] = starts["/a"]
	state := statedir.LastOpen{ClusterID: own}
	for path, start := range starts {
		require.NoError(t, os.WriteFile(dir+path, []byte(start), 0o600))
		require.NoError(t, os.Truncate(dir+path, blockdev.MinBytes))
		state.Files = append(state.Files, path)
	}
	require.NoError(t, state.Save(dir))
	partition := exec.Command("sfdisk", "-q", dir+"/reused")
	partition.Stdin = strings.NewReader("label: dos\n,,\n")
	require.NoError(t, partition.Run())
	require.Equal(t, own, new(blockdev.File(dir, "/reused", 0)).Cluster())
	options := config.Config{HostRoot: dir, StateDir: dir}

	held, err := os.Open(dir + "/b")
	require.NoError(t, err)
	wiped, err := Wipe(t.Context(), own, options)
	require.ErrorContains(t, err, "/b is in use")
	require.Empty(t, wiped)
	require.NoError(t, held.Close())

	wiped, err = Wipe(t.Context(), own, options)
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"/a", "/b"}, wiped)
	require.NoFileExists(t, filepath.Join(dir, statedir.OpenFile))
	require.Equal(t, "Blank", new(blockdev.File(dir, "/a", 0)).Examine(t.Context()).Reason)
	require.Equal(t, other, new(blockdev.File(dir, "/theirs", 0)).Cluster())
}

func TestWipeTellsOfADriveThatItCannotBeSureOf(t *testing.T) {
	own, dir := uuid.NewString(), t.TempDir()
	// The second header of LUKS, where a store keeps volumes' data.
	withLUKS := make([]byte, 2<<20)
	withLUKS = append(withLUKS, "SKUL\xba\xbe\x00\x02"...)
	for path, content := range map[string][]byte{"/drained": make([]byte, 64), "/unclear": withLUKS} {
		copy(content, "ORLOPDRV.."+own)
		require.NoError(t, os.WriteFile(dir+path, content, 0o600))
		require.NoError(t, os.Truncate(dir+path, blockdev.MinBytes))
	}
	require.NoError(t, statedir.LastOpen{ClusterID: own, Files: []string{dir + "/unclear"}, FormerFiles: []string{dir + "/drained"}}.Save(dir))
	options := config.Config{HostRoot: "/", StateDir: dir}

	wiped, err := Wipe(t.Context(), own, options)
	require.Equal(t, []string{dir + "/drained"}, wiped)
	require.ErrorContains(t, err, "/unclear was not wiped, because it holds a signature of crypto_LUKS")
	_, advice, _ := strings.Cut(err.Error(), "erase that (")
	advice, _, _ = strings.Cut(advice, ")")
	require.NoError(t, exec.Command("sh", "-c", advice).Run())

	wiped, err = Wipe(t.Context(), own, options)
	require.NoError(t, err)
	require.Equal(t, []string{dir + "/unclear"}, wiped)
}

func TestWipeNamesTheDrivesThatItCannotReach(t *testing.T) {
	own, dir := uuid.NewString(), t.TempDir()
	write := func(path, content string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(dir+path), 0o700))
		require.NoError(t, os.WriteFile(dir+path, []byte(content), 0o600))
	}
	label := func(path, cluster string) {
		write(path, "ORLOPDRV.."+cluster)
		require.NoError(t, os.Truncate(dir+path, blockdev.MinBytes))
	}
	// sdc cannot be read. nvme0n1 is reached over a network, and must not be opened.
	for name, readOnly := range map[string]string{"sda": "1", "sdb": "1", "sdc": "0", "nvme0n1": "1"} {
		write("/sys/block/"+name+"/size", "524288")
		write("/sys/block/"+name+"/queue/logical_block_size", "512")
		write("/sys/block/"+name+"/ro", readOnly)
	}
	label("/dev/sda", own)
	label("/dev/sdb", uuid.NewString())
	label("/good", own)
	require.NoError(t, statedir.LastOpen{ClusterID: own, Files: []string{"/good", "/mnt/file"}, FormerFiles: []string{"/deleted"}}.Save(dir))
	options := config.Config{DeviceRoot: dir, HostRoot: dir, StateDir: dir}

	wiped, err := Wipe(t.Context(), own, options)
	require.Equal(t, []string{"/good"}, wiped)
	for _, path := range []string{"/dev/sda", "/dev/sdc", "/mnt/file", "/deleted"} {
		require.ErrorContains(t, err, path+" was not wiped")
	}
	require.NotContains(t, err.Error(), "sdb")
	require.NotContains(t, err.Error(), "nvme0n1")
	require.FileExists(t, filepath.Join(dir, statedir.OpenFile))

	write("/sys/block/sda/ro", "0")
	require.NoError(t, os.RemoveAll(dir+"/sys/block/sdc"))
	_, err = Wipe(t.Context(), uuid.NewString(), options)
	require.NoError(t, err, "the missing files are not that cluster's")

	label("/mnt/file", own)
	write("/deleted", "")
	wiped, err = Wipe(t.Context(), own, options)
	require.NoError(t, err)
	require.Equal(t, []string{"/dev/sda", "/mnt/file"}, wiped)
	require.NoFileExists(t, filepath.Join(dir, statedir.OpenFile))
}

func TestAnUnreadableDiskCountsOnlyWhereTheClusterHasBeen(t *testing.T) {
	own, dir := uuid.NewString(), t.TempDir()
	// Only sda can be read.
	for path, content := range map[string]string{
		"/sys/block/sda/size": "524288", "/sys/block/sda/queue/logical_block_size": "512", "/dev/sda": "ORLOPDRV.." + own,
		"/sys/block/sdb/size": "524288", "/sys/block/sdb/queue/logical_block_size": "512",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(dir+path), 0o700))
		require.NoError(t, os.WriteFile(dir+path, []byte(content), 0o600))
	}
	require.NoError(t, os.Truncate(dir+"/dev/sda", blockdev.MinBytes))
	options := config.Config{DeviceRoot: dir, HostRoot: dir, StateDir: dir}

	_, err := Wipe(t.Context(), uuid.NewString(), options)
	require.NoError(t, err)
	_, err = Wipe(t.Context(), own, options)
	require.ErrorContains(t, err, "/dev/sdb was not wiped", "another drive has the id")
	require.NoError(t, statedir.LastOpen{ClusterID: own}.Save(dir))
	_, err = Wipe(t.Context(), own, options)
	require.ErrorContains(t, err, "/dev/sdb was not wiped", "the state has the id")
}
