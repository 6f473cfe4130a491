package assess

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"orlop.io/orlop/api/v1alpha1"
)

// Resyncs holds the pace of each store that is catching up. Losing it only starts the estimates again.
type Resyncs map[v1alpha1.ID]resync

type resync struct {
	started time.Time
	// The shards that were lacking at the start, and at the last estimate.
	total, lacking int
	left           time.Duration
}

// lacking counts, for each store, the shards whose home it is and that it has not in sync.
func lacking(spec *v1alpha1.ShardMapSpec) map[v1alpha1.ID]int {
	counts := map[v1alpha1.ID]int{}
	for number, shard := range spec.Plan.Shards {
		for _, home := range shard.Homes {
			if !slices.Contains(spec.Shards[number].InSync, home) {
				counts[home]++
			}
		}
	}
	return counts
}

// Follow updates the estimates. One changes only when a shard has caught up, so that time alone writes no status.
func (o *Observed) Follow(before Resyncs) {
	o.Resyncs = Resyncs{}
	for store, count := range lacking(&o.Map.Spec) {
		if !slices.Contains(o.Map.Spec.Active, store) {
			continue
		}
		r := before[store]
		if count > r.lacking {
			r = resync{started: o.Now, total: count}
		} else if count < r.lacking {
			r.left = o.Now.Sub(r.started) / time.Duration(r.total-count) * time.Duration(count)
		}
		r.lacking = count
		o.Resyncs[store] = r
	}
}

// degraded lists the nodes that lack copies which the plan gives them, and what happens next.
func (o *Observed) degraded() []Problem {
	var down, behind []Problem
	spec := &o.Map.Spec
	lacks := lacking(spec)
	for _, member := range spec.Members {
		if problem := o.down(member); problem != nil && spec.IsHome(member.Store) {
			problem.Message += o.outlook(member)
			down = append(down, problem.on(member.Node))
		} else if count := lacks[member.Store]; count > 0 {
			behind = append(behind, o.catchingUp(member, count).on(member.Node))
		}
	}
	return append(down, behind...)
}

func (o *Observed) outlook(member v1alpha1.Member) string {
	switch at, absent := o.rebuildAt(member); {
	case !absent:
		return ""
	case !o.hasSpare(member):
		return " No other failure domain can take its copies, so they wait for it or for a new node."
	default:
		return fmt.Sprintf(" Unless it is back by %s, its copies are rebuilt on other nodes.", at.UTC().Format(time.RFC3339))
	}
}

// hasSpare says whether the other members that are up have a domain for each copy.
func (o *Observed) hasSpare(member v1alpha1.Member) bool {
	domains := map[string]bool{}
	for _, other := range o.Map.Spec.Members {
		if other != member && o.wanted(other.Node) && o.down(other) == nil {
			domains[o.domain(other.Node)] = true
		}
	}
	return len(domains) >= int(o.Map.Spec.ReplicationFactor)
}

func (o *Observed) catchingUp(member v1alpha1.Member, count int) Problem {
	r, active := o.Resyncs[member.Store]
	if !active {
		return Problemf("Resyncing", "Node %q lacks %d %s, and resyncs once it hears all active nodes.", member.Node, count, plural(count, "shard"))
	}
	left := ""
	if r.left > 0 {
		left = fmt.Sprintf(", with about %s left", duration.HumanDuration(max(r.left, time.Second)))
	}
	return Problemf("Resyncing", "Node %q is resyncing: %d of %d %s done%s.", member.Node, r.total-count, r.total, plural(r.total, "shard"), left)
}
