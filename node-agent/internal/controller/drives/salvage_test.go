package drives

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

func TestOnlyAStoreThatTheMapHasDroppedIsExpendable(t *testing.T) {
	shardMap := v1alpha1.ShardMap{Spec: v1alpha1.ShardMapSpec{
		ClusterID: "ours", ReplicationFactor: 3, Version: 7,
		Members: []v1alpha1.Member{{Store: "in"}, {Store: "out"}}, Shards: []v1alpha1.Shard{{InSync: []v1alpha1.ID{"in"}}},
	}}
	maps := []v1alpha1.ShardMap{shardMap}
	require.True(t, isExpendable("out", "ours", nil, maps))
	require.True(t, isExpendable("out", "ours", map[uint32]uint64{3: 7}, maps))
	require.False(t, isExpendable("out", "ours", map[uint32]uint64{3: 8}, maps), "the map is from a backup")
	require.False(t, isExpendable("out", "ours", map[uint32]uint64{3: 7, 1: 1}, maps), "a map is missing")
	require.False(t, isExpendable("in", "ours", nil, maps))
	require.False(t, isExpendable("unknown", "ours", nil, maps), "the map may be from a backup")
	require.False(t, isExpendable("out", "another", nil, maps))
	require.False(t, isExpendable("out", "ours", nil, nil))
}

func TestAPinnedVolumeKeepsItsStoreUntilItsDeleteIsOrdered(t *testing.T) {
	store := v1alpha1.NewID(1)
	volume := &v1alpha1.Volume{Spec: v1alpha1.VolumeSpec{ID: v1alpha1.NewID(1000), Pinned: &v1alpha1.Member{Store: store}}}
	ids, volumes := []v1alpha1.ID{volume.Spec.ID}, []*v1alpha1.Volume{volume}
	require.False(t, allDeleted(ids, nil))
	for _, volume.Spec.DeleteData = range []bool{false, true} {
		target := claim.Target{Store: store, Replaceable: true}
		target.Pin(volumes)
		require.Equal(t, volume.Spec.DeleteData, target.Replaceable)
		require.Equal(t, volume.Spec.DeleteData, allDeleted(ids, volumes))
	}
}

func TestANewStoreLeavesOutDrainedAndFailingDrives(t *testing.T) {
	plan := &claim.Plan{Findings: []claim.Finding{{Drain: true}, {Ailment: "it is unreliable"}, {}}}
	var specs []*enginepb.DriveSpec
	for i, path := range []string{"drained", "failing", "sound"} {
		plan.Findings[i].LocalPath = path
		specs = append(specs, &enginepb.DriveSpec{Path: path, Role: enginepb.Role_ROLE_CAPACITY})
	}
	require.Equal(t, specs[2:], withoutLeaving(specs, plan))
	require.Equal(t, specs[:2], withoutLeaving(specs[:2], plan), "a store needs one")
}
