package capacity

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"orlop.io/orlop/api/v1alpha1"
)

const gib = 1 << 30

// pool has two copies on three nodes, of which the last is the fullest.
func pool() *Pool {
	p := &Pool{Cluster: &v1alpha1.StorageCluster{}, Maps: []*v1alpha1.ShardMapSpec{{}}, Reports: map[string]*v1alpha1.StorageNodeStatus{}}
	spec := p.Maps[0]
	spec.ReplicationFactor, spec.Shards = 2, make([]v1alpha1.Shard, 3)
	for i, available := range []int64{170, 170, 34} {
		node := v1alpha1.StorageNode{}
		node.Name, node.Status.Store = string(rune('a'+i)), v1alpha1.NewID(uint64(i))
		node.Status.Pool = &v1alpha1.PoolReport{AvailableBytes: available * gib, StoredBytes: (200 - available) * gib}
		p.Reports[node.Name] = &node.Status
		spec.Members = append(spec.Members, v1alpha1.Member{Store: node.Status.Store, Node: node.Name})
		spec.Plan.Shards = append(spec.Plan.Shards, v1alpha1.PlannedShard{Homes: []v1alpha1.ID{node.Status.Store, v1alpha1.NewID(uint64(i+1) % 3)}})
	}
	return p
}

func TestTheFullestNodeDecides(t *testing.T) {
	p := pool()
	assert.InDelta(t, 48*gib, p.Free(&v1alpha1.VolumeSpec{ReplicationFactor: 2}), 1)
	assert.InDelta(t, 32*gib, p.Free(&v1alpha1.VolumeSpec{ReplicationFactor: 3}), 1)
	assert.InDelta(t, 160*gib, p.Free(&v1alpha1.VolumeSpec{ReplicationFactor: 1, Pinned: &p.Maps[0].Members[0]}), 1)
	assert.Zero(t, p.Free(&v1alpha1.VolumeSpec{ReplicationFactor: 1, Pinned: &v1alpha1.Member{Node: "other"}}))
}

func TestAReserveCountsOnceBeforeAndAfterItIsReported(t *testing.T) {
	p, like := pool(), &v1alpha1.VolumeSpec{ReplicationFactor: 3, Reserve: true, SizeBytes: 16 * gib}
	p.Volumes = []v1alpha1.Volume{{Spec: *like}}
	assert.InDelta(t, 16*gib, p.Largest(like), 1)
	p.Reports["c"].Pool.ReservedBytes, p.Reports["c"].Pool.KeptBytes = 16*gib, 17*gib
	assert.InDelta(t, 16*gib, p.Largest(like), 1)
}

func TestOvercommitCountsEveryCopy(t *testing.T) {
	p, like := pool(), &v1alpha1.VolumeSpec{ReplicationFactor: 2}
	p.Volumes = []v1alpha1.Volume{{Spec: v1alpha1.VolumeSpec{ReplicationFactor: 3, SizeBytes: 100 * gib}}}
	assert.EqualValues(t, v1alpha1.MaxVolumeBytes, p.Largest(like))
	p.Cluster.Spec.OvercommitPercent = new(int32(200))
	assert.EqualValues(t, 450*gib, p.Largest(like))
	p.Volumes[0].Spec.SizeBytes = v1alpha1.MaxVolumeBytes
	assert.Zero(t, p.Largest(like))
}

func TestOvercommitBoundsAPinnedVolumeByItsNode(t *testing.T) {
	p := pool()
	p.Cluster.Spec.OvercommitPercent = new(int32(100))
	p.Volumes = []v1alpha1.Volume{
		{Spec: v1alpha1.VolumeSpec{ReplicationFactor: 3, SizeBytes: 20 * gib}},
		{Spec: v1alpha1.VolumeSpec{ReplicationFactor: 1, SizeBytes: 100 * gib, Pinned: &p.Maps[0].Members[0]}},
	}
	assert.InDelta(t, 80*gib, p.Largest(&p.Volumes[1].Spec), 1)
	assert.InDelta(t, 180*gib, p.Largest(&v1alpha1.VolumeSpec{ReplicationFactor: 1, Pinned: &p.Maps[0].Members[1]}), 1)
}

func TestNothingIsPinnedToANodeThatIsDownOrLeaving(t *testing.T) {
	p := pool()
	p.Cluster.Status.Nodes = []v1alpha1.ClusterNode{{Name: "a"}, {Name: "b", Up: true}, {Name: "c", Up: true, Leaving: true}}
	assert.Equal(t, p.Homes()[1:2], p.OpenHomes())
}

func TestNewVolumesAreRefusedBeforeOldOnesFail(t *testing.T) {
	p, like := pool(), &v1alpha1.VolumeSpec{ReplicationFactor: 2}
	p.Reports["c"].Pool = &v1alpha1.PoolReport{AvailableBytes: 9 * gib, StoredBytes: 191 * gib}
	assert.Equal(t, []string{"c"}, p.Crowded(like))
	assert.Zero(t, p.Largest(like))
	assert.Greater(t, p.Free(like), int64(12*gib))
	assert.Empty(t, p.Crowded(&v1alpha1.VolumeSpec{ReplicationFactor: 1, Pinned: &p.Maps[0].Members[0]}))
}

func TestACutNeedsTheRoomThatAReserveHasFilled(t *testing.T) {
	p, volume := pool(), v1alpha1.VolumeSpec{ReplicationFactor: 3, Reserve: true, SizeBytes: 32 * gib}
	p.Volumes = []v1alpha1.Volume{{Spec: volume}}
	keeps := func(written int64) bool {
		p.Reports["c"].Pool = &v1alpha1.PoolReport{ReservedBytes: 32 * gib, KeptBytes: (34 - written) * gib, AvailableBytes: (44 - written) * gib}
		return p.KeepsReserves(&volume)
	}
	assert.True(t, keeps(9))
	assert.False(t, keeps(11))
}

func TestANodeThatIsFetchingHasLessFree(t *testing.T) {
	p, like := pool(), &v1alpha1.VolumeSpec{ReplicationFactor: 2}
	spec := p.Maps[0]
	for number, shard := range spec.Plan.Shards {
		spec.Shards[number].InSync = slices.DeleteFunc(slices.Clone(shard.Homes), func(id v1alpha1.ID) bool { return id == v1alpha1.NewID(2) })
	}
	for _, node := range []string{"a", "b"} {
		p.Reports[node].Pool.MappedBytes, p.Reports[node].Maps = 60*gib, []v1alpha1.MapReport{{ReplicationFactor: 2, MappedBytes: 60 * gib}}
	}
	p.Reports["c"].Pool = &v1alpha1.PoolReport{AvailableBytes: 47 * gib}
	assert.InDelta(t, 24*gib, p.Free(like), 1, "its two shards will take 30 GiB, as they do elsewhere")
}
