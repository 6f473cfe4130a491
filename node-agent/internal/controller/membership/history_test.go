package membership

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

func TestASwapSaysHowFarARollbackGoes(t *testing.T) {
	type ids = []v1alpha1.ID
	a, b := v1alpha1.NewID(1), v1alpha1.NewID(2)
	spec := &v1alpha1.ShardMapSpec{Members: []v1alpha1.Member{{Store: a}, {Store: b}}, Active: ids{a, b}}
	for _, inSync := range []ids{{a, b}, {a, b}, {a}} {
		spec.Shards = append(spec.Shards, v1alpha1.Shard{Epoch: 1, Primary: a, InSync: inSync})
		spec.Plan.Shards = append(spec.Plan.Shards, v1alpha1.PlannedShard{Homes: ids{a, b}})
	}
	swap := func(at int64, active ids, inSync ...ids) bool {
		next := spec.DeepCopy()
		next.Active = active
		for n := range inSync {
			next.Shards[n] = v1alpha1.Shard{Epoch: int32(at), Primary: inSync[n][0], InSync: inSync[n]}
		}
		ordered := isOrdered(spec, next)
		if ordered {
			noteHistory(spec, next, metav1.Unix(at, 0))
			spec = next
		}
		return ordered
	}

	require.True(t, swap(10, ids{a}, ids{a}, ids{a}))
	require.True(t, swap(20, ids{a, b}, ids{a, b}))
	require.True(t, swap(30, ids{a}, ids{a}))
	require.Equal(t, []v1alpha1.Departure{{Store: b, At: metav1.Unix(10, 0), Shards: []int32{1}}, {Store: b, At: metav1.Unix(30, 0), Shards: []int32{0}}}, spec.Departures)

	require.False(t, swap(40, ids{b}, ids{b}), "with no order")
	spec.Plan.Rollback = &v1alpha1.RollbackOrder{Outage: "outage-00000001", Epochs: []int32{10, 10, 1}}
	require.False(t, swap(40, ids{b}, ids{b}), "with an order for an earlier epoch")
	spec.Plan.Rollback.Epochs[0] = 30
	require.True(t, swap(40, ids{b}, ids{b}))
	require.Equal(t, []v1alpha1.Rollback{{Outage: "outage-00000001", At: metav1.Unix(40, 0), Shards: 1, To: metav1.Unix(30, 0)}}, spec.Rollbacks)
	require.True(t, swap(50, ids{b}, ids{b}, ids{b}, ids{b}))
	require.Equal(t, []v1alpha1.Rollback{{Outage: "outage-00000001", At: metav1.Unix(40, 0), Shards: 3, To: metav1.Unix(10, 0), Undated: 1}}, spec.Rollbacks)
	require.Empty(t, spec.Departures, "the lost store's copies are of no time")
}
