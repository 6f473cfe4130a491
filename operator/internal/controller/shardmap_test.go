package controller

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// swap does what the engines on these nodes would: they are active, and in sync wherever they are homes.
func (s *suite) swap(t *testing.T, nodes ...string) {
	var m *v1alpha1.ShardMap
	apitest.Eventually(t, func(c *assert.CollectT) {
		m = s.shardMap(t)
		spec := &m.Spec
		spec.Version, spec.Active = spec.Version+1, nil
		for _, node := range nodes {
			spec.Active = append(spec.Active, storeOf(node))
		}
		for number, shard := range spec.Plan.Shards {
			inSync := slices.DeleteFunc(slices.Clone(shard.Homes), func(id v1alpha1.ID) bool { return !slices.Contains(spec.Active, id) })
			spec.Shards[number] = v1alpha1.Shard{Epoch: 2, Primary: inSync[0], InSync: inSync}
		}
		require.NoError(c, s.Update(t.Context(), m))
	})
	for _, node := range nodes {
		s.report(t, node, v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) {
			status.Maps = []v1alpha1.MapReport{{ReplicationFactor: 3, Version: m.Spec.Version}}
		})
	}
}

func (s *suite) awaitHome(t *testing.T, node string, want bool) {
	t.Helper()
	m := s.shardMap(t)
	s.Await(t, m, func(c *assert.CollectT) { require.Equal(c, want, m.Spec.IsHome(storeOf(node))) })
}

func (s *suite) awaitMemberLabel(t *testing.T, name, want string) {
	t.Helper()
	apitest.Eventually(t, func(c *assert.CollectT) {
		node := &corev1.Node{}
		require.NoError(c, s.Get(t.Context(), client.ObjectKey{Name: name}, node))
		require.Equal(c, want, node.Labels[v1alpha1.MemberLabel])
	})
}

func (s *suite) testJoin(t *testing.T) {
	before := s.shardMap(t).Spec
	s.report(t, "d", v1alpha1.ReasonServing, nil)
	s.awaitCluster(t, v1alpha1.ConditionHealthy, "Resyncing", `Node "d" lacks 192 shards`)
	s.awaitCluster(t, v1alpha1.ConditionReady, "Serving")
	after := s.shardMap(t)
	require.Equal(t, before.Shards, after.Spec.Shards)
	require.Equal(t, before.Plan.Version+1, after.Spec.Plan.Version)
	require.Len(t, after.Status.Endpoints, 4)

	require.NoError(t, s.Change(t.Context(), after, func() {
		after.Spec.Version, after.Spec.Active = after.Spec.Version+1, append(after.Spec.Active, storeOf("d"))
	}))
	s.awaitCluster(t, v1alpha1.ConditionHealthy, "Resyncing", `Node "d" is resyncing: 0 of 192 shards done.`)
	require.NoError(t, s.Change(t.Context(), after, func() {
		number := slices.IndexFunc(after.Spec.Plan.Shards, func(shard v1alpha1.PlannedShard) bool { return slices.Contains(shard.Homes, storeOf("d")) })
		shard := &after.Spec.Shards[number]
		after.Spec.Version, shard.InSync = after.Spec.Version+1, append(shard.InSync, storeOf("d"))
	}))
	s.awaitCluster(t, v1alpha1.ConditionHealthy, "Resyncing", "1 of 192 shards done, with about ", " left.")

	s.swap(t, "a", "b", "c", "d")
	s.awaitCluster(t, v1alpha1.ConditionHealthy, "InSync")
}

func (s *suite) testRebuild(t *testing.T) {
	volume := apitest.Volume("fenced", 302, 3)
	require.NoError(t, s.Create(t.Context(), volume))
	s.follow(t, volume, "a", "b", "d")
	s.awaitVolume(t, volume, "Stored")
	require.Zero(t, volume.Status.FencedGeneration)

	s.swap(t, "a", "b", "d")
	s.Await(t, volume, func(c *assert.CollectT) { require.EqualValues(c, 1, volume.Status.FencedGeneration) })
	s.awaitCluster(t, v1alpha1.ConditionHealthy, "NodeDown", `Node "c" was evicted`, "Unless it is back by")
	s.awaitCluster(t, v1alpha1.ConditionReady, "Serving", "3 nodes")

	// Nothing more is written, so only the operator's timer can start the rebuild.
	since := s.shardMap(t).Status.Absent[0].Since.Time
	wait := time.Since(since) + 2*time.Second
	require.NoError(t, s.Change(t.Context(), s.cluster, func() { s.cluster.Spec.RebuildAfter.Duration = wait }))
	s.awaitHome(t, "c", false)
	require.WithinRange(t, time.Now(), since.Add(wait), since.Add(wait+recheckInterval/2))
	s.swap(t, "a", "b", "d")
	s.awaitCluster(t, v1alpha1.ConditionHealthy, "InSync")

	s.swap(t, "a", "b", "c", "d")
	s.awaitHome(t, "c", true)
	s.swap(t, "a", "b", "c", "d")
}

func (s *suite) testDrain(t *testing.T) {
	for _, name := range []string{"a", "b", "c"} {
		node := &corev1.Node{ObjectMeta: named(name)}
		s.awaitMemberLabel(t, name, s.cluster.Status.ID)
		require.NoError(t, s.Change(t.Context(), node, func() { node.Labels["disk"] = "yes" }))
	}
	require.NoError(t, s.Change(t.Context(), s.cluster, func() { s.cluster.Spec.NodeSelector = map[string]string{"disk": "yes"} }))
	s.awaitHome(t, "d", false)
	s.awaitCluster(t, v1alpha1.ConditionHealthy, "Resyncing")
	require.Contains(t, s.cluster.Status.Nodes, v1alpha1.ClusterNode{Name: "d", Up: true, Leaving: true})
	s.awaitMemberLabel(t, "d", s.cluster.Status.ID)

	// It became a gateway while c was lost, and stays one until the host is known to have another.
	s.swap(t, "a", "b", "c", "d")
	volume := &v1alpha1.Volume{ObjectMeta: named("silent")}
	s.Await(t, volume, func(c *assert.CollectT) { require.Subset(c, volume.Spec.Attachments[0].Gateways, []string{"c", "d"}) })
	s.awaitCluster(t, v1alpha1.ConditionHealthy, "InSync")
	s.awaitMemberLabel(t, "d", s.cluster.Status.ID)
	s.report(t, "b", v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) {
		status.Gateway = &v1alpha1.GatewayReport{Connected: map[string][]int64{string(volume.Spec.ID): {1}}}
	})
	s.Await(t, volume, func(c *assert.CollectT) {
		require.ElementsMatch(c, []string{"a", "b", "c"}, volume.Spec.Attachments[0].GatewayNodes())
	})
	s.awaitMemberLabel(t, "d", "")
	s.awaitGuards(t, "a", "b", "c")
	s.swap(t, "a", "b", "c")
	apitest.Eventually(t, func(c *assert.CollectT) {
		require.True(c, apierrors.IsNotFound(s.Get(t.Context(), client.ObjectKey{Name: "d"}, &v1alpha1.StorageNode{})))
	})
	require.Len(t, s.shardMap(t).Spec.Members, 3)
	s.awaitCluster(t, v1alpha1.ConditionHealthy, "InSync")
}
