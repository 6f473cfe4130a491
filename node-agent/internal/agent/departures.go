package agent

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// noteHistory records in a map's next version which copies fall behind with it, and how far it rolls shards back.
// Engines have no time of day, and the operator may be down, so it is stored by the same swap.
func noteHistory(old, next *v1alpha1.ShardMapSpec, now metav1.Time) {
	var evicted []v1alpha1.Departure
	for n, shard := range next.Shards {
		if !slices.Contains(old.Shards[n].InSync, shard.Primary) {
			noteRollback(next, now, old.CopyTime(n, shard.Primary))
			continue
		}
		for _, store := range old.Shards[n].InSync {
			if slices.Contains(shard.InSync, store) || slices.Contains(next.Active, store) {
				continue
			}
			i := slices.IndexFunc(evicted, func(d v1alpha1.Departure) bool { return d.Store == store })
			if i < 0 {
				i, evicted = len(evicted), append(evicted, v1alpha1.Departure{Store: store, At: now})
			}
			evicted[i].Shards = append(evicted[i].Shards, int32(n))
		}
	}
	for i := range next.Departures {
		departure := &next.Departures[i]
		departure.Shards = slices.DeleteFunc(departure.Shards, func(n int32) bool { return !keepsOlderCopy(next, departure.Store, int(n)) })
	}
	next.Departures = append(slices.DeleteFunc(next.Departures, func(d v1alpha1.Departure) bool { return len(d.Shards) == 0 }), evicted...)
	next.Departures = next.Departures[max(0, len(next.Departures)-v1alpha1.MaxDepartures):]
}

// keepsOlderCopy is false once an evicted store has caught up on a shard, or is back and frees it.
func keepsOlderCopy(spec *v1alpha1.ShardMapSpec, store v1alpha1.ID, n int) bool {
	if n < 0 || n >= len(spec.Shards) || !spec.HasMember(store) {
		return false
	}
	inSync, homes := spec.Shards[n].InSync, spec.Plan.Shards[n].Homes
	frees := slices.Contains(spec.Active, store) && !slices.Contains(homes, store) && slices.Contains(spec.Active, spec.Shards[n].Primary) && len(inSync) >= len(homes)
	return !slices.Contains(inSync, store) && !frees
}

// noteRollback counts one shard for the plan's order, which isOrdered has checked.
func noteRollback(spec *v1alpha1.ShardMapSpec, now, to metav1.Time) {
	order := spec.Plan.Rollback
	if last := len(spec.Rollbacks) - 1; last < 0 || spec.Rollbacks[last].Outage != order.Outage {
		kept := spec.Rollbacks[max(0, len(spec.Rollbacks)+1-v1alpha1.MaxRollbacks):]
		spec.Rollbacks = append(slices.Clip(kept), v1alpha1.Rollback{Outage: order.Outage, At: now})
	}
	spec.Rollbacks[len(spec.Rollbacks)-1].Add(to)
}

// isOrdered is false if next rolls a shard back that the API's plan does not name. The engine's plan may be older.
func isOrdered(old, next *v1alpha1.ShardMapSpec) bool {
	for n, shard := range next.Shards {
		if order := old.Plan.Rollback; !slices.Contains(old.Shards[n].InSync, shard.Primary) &&
			(order == nil || n >= len(order.Epochs) || order.Epochs[n] != old.Shards[n].Epoch) {
			return false
		}
	}
	return true
}
