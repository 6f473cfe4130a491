package agent

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/enginetest"
	"orlop.io/orlop/node-agent/internal/statedir"
)

func files(paths ...string) (selectors []v1alpha1.DriveSelector) {
	for _, path := range paths {
		selectors = append(selectors, v1alpha1.DriveSelector{File: &v1alpha1.FileDrive{Path: path, Size: resource.MustParse("256Mi")}})
	}
	return selectors
}

func (s *suite) selectDrives(t *testing.T, capacity []v1alpha1.DriveSelector) {
	require.NoError(t, s.Change(t.Context(), s.cluster, func() {
		s.cluster.Spec.Drives.Capacity = files("/d/overridden.img")
		s.cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: "n", Drives: v1alpha1.DriveSelection{Cache: files("/d/cache.img"), Capacity: capacity}}}
	}))
}

// awaitDrives wants each Drive's role and reason, by path.
func (s *suite) awaitDrives(t *testing.T, want map[string]string) {
	t.Helper()
	apitest.Eventually(t, func(c *assert.CollectT) {
		var list v1alpha1.DriveList
		require.NoError(c, s.List(t.Context(), &list))
		got := map[string]string{}
		for _, drive := range list.Items {
			require.Len(c, drive.Status.Conditions, 1)
			got[drive.Status.Path] = string(drive.Status.Role) + " " + drive.Status.Conditions[0].Reason
		}
		require.Equal(c, want, got)
	})
}

func (s *suite) testRefusals(t *testing.T) {
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonNoDrives, "no drives are selected")

	file := func(path string) string { return blockdev.File(s.cfg.HostRoot, path, blockdev.MinBytes).LocalPath }
	require.NoError(t, exec.CommandContext(t.Context(), "mkfs.ext4", "-q", file("/d/ext4.img")).Run())
	require.NoError(t, enginetest.WriteLabel(file("/d/theirs.img"), &enginepb.DriveLabel{FormatVersion: 1, Cluster: "theirs", Node: "n"}))
	held, err := os.Open(file("/d/held.img"))
	require.NoError(t, err)

	s.selectDrives(t, append(files("/d/a.img", "/d/ext4.img", "/d/theirs.img", "/d/held.img"), v1alpha1.DriveSelector{Model: "typo"}))
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonDrivesIncomplete)
	s.awaitNode(t, v1alpha1.ConditionDrivesUsable, v1alpha1.ReasonHoldsData,
		`Node "n": /d/ext4.img holds an ext4 filesystem. Wipe it`, "/d/theirs.img holds the data of another Orlop cluster, theirs", "/d/held.img is in use")
	require.Equal(t, []string{"capacity[4]"}, s.node.Status.UnmatchedSelectors)
	s.awaitDrives(t, map[string]string{
		"/d/cache.img": "cache Blank", "/d/a.img": "capacity Blank",
		"/d/ext4.img": "capacity HoldsData", "/d/theirs.img": "capacity OtherCluster", "/d/held.img": "capacity InUse",
	})
	require.Empty(t, s.opens())
	require.NoError(t, held.Close())
}

func (s *suite) testFirstOpen(t *testing.T) {
	s.engine.With(func() { s.engine.OpenError = "The drive " + s.cfg.HostRoot + "/d/a.img is slow." })
	s.selectDrives(t, files("/d/a.img"))
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonEngineFailed, `Node "n": The drive /d/a.img is slow.`)

	s.engine.With(func() { s.engine.OpenError = "" })
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonServing)
	s.awaitDrives(t, map[string]string{"/d/cache.img": "cache Claimed", "/d/a.img": "capacity Claimed"})
	require.Equal(t, v1alpha1.NewID(enginetest.Store), s.node.Status.Store)
	require.Less(t, len(s.opens()), 5, "a failure is not tried again at once")

	open := s.opens()[0]
	require.Equal(t, []string{clusterID, clusterKey, "[::1]:4000", "[::1]:4001"},
		[]string{open.GetCluster(), string(open.GetClusterKey()), open.GetNvmeListen(), open.GetPeerListen()})
	info, err := os.Stat(filepath.Join(s.cfg.StateDir, statedir.OpenFile))
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())
}

func (s *suite) testShardMap(t *testing.T) {
	member := v1alpha1.Member{Store: v1alpha1.NewID(enginetest.Store), Node: "n"}
	shardMap := &v1alpha1.ShardMap{ObjectMeta: metav1.ObjectMeta{Name: "main-rf1"}, Spec: v1alpha1.ShardMapSpec{
		Cluster: "main", ClusterID: clusterID, ReplicationFactor: 1, Version: 1, Active: []v1alpha1.ID{member.Store},
		Members: []v1alpha1.Member{member, {Store: v1alpha1.NewID(enginetest.OtherStore), Node: "has-no-endpoint"}},
		Plan: v1alpha1.Plan{
			Version: 4, MinCopies: 1, FailureTimeout: metav1.Duration{Duration: 1500 * time.Millisecond},
			Shards: []v1alpha1.PlannedShard{{Homes: []v1alpha1.ID{member.Store}}},
		},
		Shards: []v1alpha1.Shard{{Epoch: 1, Primary: member.Store, InSync: []v1alpha1.ID{member.Store}}},
	}}
	require.NoError(t, s.Create(t.Context(), shardMap))
	shardMap.Status.Endpoints = []v1alpha1.MemberEndpoint{{Member: member, Endpoint: s.node.Status.Endpoint}}
	require.NoError(t, s.Status().Update(t.Context(), shardMap))

	s.Await(t, s.node, func(c *assert.CollectT) {
		require.Equal(c, []v1alpha1.MapReport{{ReplicationFactor: 1, Version: 1, Plan: 4, Led: 1, Writable: 1}}, s.node.Status.Maps)
	})
	apitest.Eventually(t, func(c *assert.CollectT) {
		s.engine.With(func() {
			require.Len(c, s.engine.Peers, 1)
			require.Equal(c, "[::1]:4001", s.engine.Peers[0].GetAddress())
			require.EqualValues(c, 1500, s.engine.Plan.GetFailureTimeoutMs())
			require.Equal(c, []uint64{enginetest.Store}, s.engine.Plan.GetShards()[0].GetStores())
		})
	})
}

func (s *suite) testEngineRestart(t *testing.T) {
	s.testReopen(t)
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonServing)
}

// testReopen does not look at the StorageNode, which has the last agent's report while the API is away.
func (s *suite) testReopen(t *testing.T) {
	before := len(s.opens())
	s.engine.With(func() { s.engine.Status.State = enginepb.State_STATE_CLOSED })
	apitest.Eventually(t, func(c *assert.CollectT) { require.Len(c, s.opens(), before+1) })
	open := s.opens()[before]
	require.Equal(t, s.key, string(open.GetClusterKey()))
	require.Len(t, open.GetDrives(), 2)
	for _, drive := range open.GetDrives() {
		require.False(t, drive.GetBlank())
	}
}

func (s *suite) testIdle(t *testing.T) {
	applies := func() (count int) {
		s.engine.With(func() { count = s.engine.Applies })
		return count
	}
	opens, started := len(s.opens()), applies()
	apitest.Eventually(t, func(c *assert.CollectT) { require.Greater(c, applies(), started) })
	time.Sleep(time.Second)

	writes, settled := s.writes.Load(), applies()
	time.Sleep(resendInterval + idleInterval)
	require.Equal(t, writes, s.writes.Load())
	require.Equal(t, settled, applies())
	require.Len(t, s.opens(), opens)
}

func (s *suite) testUnconfirmedMap(t *testing.T) {
	var before int
	s.engine.With(func() { before, s.engine.Status.Maps[0].Writable = s.engine.Applies, 0 })
	apitest.Eventually(t, func(c *assert.CollectT) {
		s.engine.With(func() { assert.Greater(c, s.engine.Applies, before) })
	})
	s.engine.With(func() { s.engine.Status.Maps[0].Writable = s.engine.Status.Maps[0].GetLed() })
}

func (s *suite) testWiped(t *testing.T) {
	opens := len(s.opens())
	s.engine.Stop()
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonEngineDown)
	require.NotEmpty(t, s.node.Status.Volumes, "what it stored is still known")

	require.NoError(t, os.RemoveAll(s.cfg.HostRoot))
	for _, path := range []string{"/d/cache.img", "/d/a.img"} {
		blockdev.File(s.cfg.HostRoot, path, blockdev.MinBytes)
	}
	s.engine.Start(t)
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonStoreMissing, "store 0000000000000abc", "Nothing was formatted")
	require.Len(t, s.opens(), opens)
}

func (s *suite) testReplaced(t *testing.T) {
	opens, m := len(s.opens()), s.shardMap(t)
	require.NoError(t, s.Change(t.Context(), m, func() {
		m.Spec.Version++
		m.Spec.Shards[0].InSync = append(m.Spec.Shards[0].InSync, v1alpha1.NewID(enginetest.OtherStore))
	}))
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonServing)
	require.True(t, s.opens()[opens].GetDrives()[0].GetBlank())

	s.engine.Stop()
	require.NoError(t, os.RemoveAll(s.cfg.HostRoot))
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonEngineDown)
	s.engine.Start(t)
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonNoDrives, "cannot be found")
}

// Otherwise a slow start would open the old store each time, and keep the new cluster off the node.
func (s *suite) testLaterCluster(t *testing.T) {
	s.cluster.Status.ID = "later"
	require.NoError(t, s.Status().Update(t.Context(), s.cluster))
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonEngineFailed, "restore the right one")
	require.Empty(t, s.node.Status.Store)

	last, err := statedir.LoadLastOpen(s.cfg.StateDir)
	require.NoError(t, err)
	require.True(t, last.Superseded)
	require.Equal(t, s.key, last.Key, "the key is kept")
}
