package agent

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

func TestOnlyAStoreThatTheMapHasDroppedIsExpendable(t *testing.T) {
	shardMap := v1alpha1.ShardMap{Spec: v1alpha1.ShardMapSpec{
		ClusterID: "ours", Members: []v1alpha1.Member{{Store: "in"}, {Store: "out"}}, Shards: []v1alpha1.Shard{{InSync: []v1alpha1.ID{"in"}}},
	}}
	maps := []v1alpha1.ShardMap{shardMap}
	require.True(t, isExpendable("out", "ours", maps))
	require.False(t, isExpendable("in", "ours", maps))
	require.False(t, isExpendable("unknown", "ours", maps), "the map may be from a backup")
	require.False(t, isExpendable("out", "another", maps))
	require.False(t, isExpendable("out", "ours", nil))
}

func TestADriveIsGivenUpAtItsSecondErrorAndAfterTheGrace(t *testing.T) {
	s, now := salvager{strikes: map[string]int{}}, time.Unix(0, 0)
	serving := &enginepb.Status{State: enginepb.State_STATE_SERVING}
	failed := &enginepb.Status{State: enginepb.State_STATE_FAILED, FailedDrive: "/dev/a"}
	advice := func(replaceable bool, after time.Duration) [2]bool {
		salvage, wait := s.advise(&claim.Target{Replaceable: replaceable}, now.Add(after))
		return [2]bool{salvage, wait}
	}

	for _, status := range []*enginepb.Status{serving, failed, failed} {
		s.observe(status, now)
	}
	require.Equal(t, [2]bool{false, false}, advice(true, time.Hour), "one error, seen twice")

	now = now.Add(time.Hour)
	s.observe(serving, now)
	s.observe(failed, now)
	require.Equal(t, "/dev/a", s.outage.culprit)
	require.Equal(t, [2]bool{false, true}, advice(true, 0))
	require.Equal(t, [2]bool{true, true}, advice(true, salvageGrace))
	require.Equal(t, [2]bool{true, false}, advice(true, evictionPatience))
	require.Equal(t, [2]bool{false, false}, advice(false, salvageGrace), "an only copy is opened again at once")
}
