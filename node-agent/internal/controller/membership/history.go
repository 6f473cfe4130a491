package membership

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// noteHistory records in a map's next version which copies fall behind with it, and how far it rolls shards back.
// The agent does this in the same swap, because engines have no time of day and the operator may be down.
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

// keepsOlderCopy says whether an evicted store still has its old copy of shard n. It has none once
// it has caught up, or once it is back and frees the shard.
func keepsOlderCopy(spec *v1alpha1.ShardMapSpec, store v1alpha1.ID, n int) bool {
	if n < 0 || n >= len(spec.Shards) || !spec.HasMember(store) {
		return false
	}
	inSync, homes := spec.Shards[n].InSync, spec.Plan.Shards[n].Homes
	frees := slices.Contains(spec.Active, store) && !slices.Contains(homes, store) && slices.Contains(spec.Active, spec.Shards[n].Primary) && len(inSync) >= len(homes)
	return !slices.Contains(inSync, store) && !frees
}

// noteRollback adds one shard to the record of the plan's rollback order. isOrdered has checked that there is one.
func noteRollback(spec *v1alpha1.ShardMapSpec, now, to metav1.Time) {
	order := spec.Plan.Rollback
	if last := len(spec.Rollbacks) - 1; last < 0 || spec.Rollbacks[last].Outage != order.Outage {
		kept := spec.Rollbacks[max(0, len(spec.Rollbacks)+1-v1alpha1.MaxRollbacks):]
		spec.Rollbacks = append(slices.Clip(kept), v1alpha1.Rollback{Outage: order.Outage, At: now})
	}
	spec.Rollbacks[len(spec.Rollbacks)-1].Add(to)
}

// isOrdered is false if next rolls back a shard for which the API's plan has no order. The engine
// may have proposed it under an older plan, whose order the user has since withdrawn.
func isOrdered(old, next *v1alpha1.ShardMapSpec) bool {
	for n, shard := range next.Shards {
		if order := old.Plan.Rollback; !slices.Contains(old.Shards[n].InSync, shard.Primary) &&
			(order == nil || n >= len(order.Epochs) || order.Epochs[n] != old.Shards[n].Epoch) {
			return false
		}
	}
	return true
}
