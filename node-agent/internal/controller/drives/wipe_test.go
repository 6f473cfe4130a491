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
