package membership

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

func TestWhichProposalsAreBatched(t *testing.T) {
	a, b, c := v1alpha1.NewID(1), v1alpha1.NewID(2), v1alpha1.NewID(3)
	type scene struct {
		*ProposalReconciler
		held *enginepb.MapStatus
		next *enginepb.ShardMap
	}
	for name, test := range map[string]struct {
		change func(scene)
		want   bool
	}{
		"a third copy":          {func(scene) {}, true},
		"and another primary":   {func(s scene) { s.next.Shards[0].Primary = 3 }, true},
		"an eviction":           {func(s scene) { s.next.Active = []uint64{1, 2} }, false},
		"an admission":          {func(s scene) { s.next.Active = []uint64{1, 2, 3, 4} }, false},
		"a dropped copy":        {func(s scene) { s.next.Shards[0].InSync = []uint64{1, 3} }, false},
		"a copy that is needed": {func(s scene) { s.next.Shards[1].InSync = []uint64{1, 2} }, false},
		"an unread parent":      {func(s scene) { s.next.Version++ }, false},
		"nothing left to fetch": {func(s scene) { s.held.Resyncing = 0 }, false},
		"enough time has gone":  {func(s scene) { s.swapped = s.swapped.Add(-batchInterval) }, false},
	} {
		s := scene{
			&ProposalReconciler{swapped: time.Now(), read: &v1alpha1.ShardMapSpec{
				ReplicationFactor: 3, Version: 4, Plan: v1alpha1.Plan{MinCopies: 2}, Active: []v1alpha1.ID{a, b, c},
				Shards: []v1alpha1.Shard{{Primary: a, InSync: []v1alpha1.ID{a, b}}, {Primary: a, InSync: []v1alpha1.ID{a}}},
			}},
			&enginepb.MapStatus{Id: 3, Resyncing: 1},
			&enginepb.ShardMap{Id: 3, Version: 5, Active: []uint64{1, 2, 3}, Shards: []*enginepb.Shard{
				{Primary: 1, InSync: []uint64{1, 2, 3}}, {Primary: 1, InSync: []uint64{1}},
			}},
		}
		test.change(s)
		require.Equal(t, test.want, s.batches(&enginepb.Status{Maps: []*enginepb.MapStatus{s.held}}, s.next), name)
	}
}
