package assess

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	// How long an estimate stands after it has run out.
	estimateGrace = 3 * time.Second
	// A resync that gets nowhere for this long, and for three times what a shard has taken, is called stalled.
	stallTime = 30 * time.Second
)

// Resyncs holds the pace of each store that is catching up. Losing it only starts the estimates again.
type Resyncs map[v1alpha1.ID]resync

type resync struct {
	started time.Time
	// The shards that were lacking at the start, and at the last estimate.
	total, lacking int
	left           time.Duration
	// When a shard last caught up, and when either that or the bytes fetched last moved.
	estimated, moved time.Time
	fetched          int64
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
	lacks := lacking(&o.Map.Spec)
	for _, member := range o.Map.Spec.Members {
		store, count := member.Store, lacks[member.Store]
		if count == 0 || !slices.Contains(o.Map.Spec.Active, store) {
			continue
		}
		r, fetched := before[store], o.Reports.of(member).MapReport(o.Map.Spec.ReplicationFactor).FetchedBytes
		if count > r.lacking {
			r = resync{started: o.Now, total: count}
		} else if count < r.lacking {
			r.left = o.Now.Sub(r.started) / time.Duration(r.total-count) * time.Duration(count)
			r.estimated = o.Now
		}
		if count != r.lacking || fetched != r.fetched {
			r.moved = o.Now
		}
		r.lacking, r.fetched = count, fetched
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
			problem.Message += o.rebuildOutlook(member)
			down = append(down, problem.on(member.Node))
		} else if count := lacks[member.Store]; count > 0 {
			behind = append(behind, o.catchingUp(member, count).on(member.Node))
		}
	}
	return append(down, behind...)
}

// awaitedBy names a node that is down and still counts as active, which keeps an evicted member out.
func (o *Observed) awaitedBy(member v1alpha1.Member) string {
	for _, other := range o.Map.Spec.Members {
		if other != member && slices.Contains(o.Map.Spec.Active, other.Store) && o.down(other) != nil {
			return other.Node
		}
	}
	return ""
}

func (o *Observed) catchingUp(member v1alpha1.Member, count int) Problem {
	r, active := o.Resyncs[member.Store]
	if o.hasHandedOver(member) {
		return o.handedOver(member)
	}
	if !active {
		if awaited := o.awaitedBy(member); awaited != "" {
			return Problemf("Resyncing", "Node %q runs, but its copies of %d %s are out of date. It waits for node %q, which is down.", member.Node, count, plural(count, "shard"), awaited)
		}
		return Problemf("Resyncing", "Node %q lacks %d %s, and resyncs once it hears all active nodes.", member.Node, count, plural(count, "shard"))
	}
	if o.Now.Sub(r.moved) >= max(stallTime, 3*r.left/time.Duration(count)) {
		remedy := "Check that it reaches the other nodes, and read the log of its engine."
		if report := o.Reports.of(member); report != nil && report.Pool != nil && report.Pool.Full {
			remedy = "It has no room. Add drives or nodes, or delete volumes and snapshots."
		}
		return Problemf("ResyncStalled", "Node %q: its resync has stalled at %d of %d %s, with nothing fetched since %s. %s",
			member.Node, r.total-count, r.total, plural(r.total, "shard"), r.moved.UTC().Format(time.RFC3339), remedy)
	}
	left := ""
	if r.left > 0 && o.Now.Sub(r.estimated) < r.left+estimateGrace {
		left = fmt.Sprintf(", with about %s left", duration.HumanDuration(max(r.left, time.Second)))
	}
	return Problemf("Resyncing", "Node %q is resyncing: %d of %d %s done%s.", member.Node, r.total-count, r.total, plural(r.total, "shard"), left)
}
