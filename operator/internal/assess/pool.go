package assess

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/capacity"
)

// The warning is given again at each of these percentages.
var fillingSteps = []int64{capacity.CrowdedPPM / 10_000, 85, capacity.FillingPPM / 10_000}

// Pool is the model of the cluster's room.
func (o *Observed) Pool() *capacity.Pool {
	pool := &capacity.Pool{Cluster: o.Cluster, Reports: o.Reports, Volumes: o.Volumes}
	if own := cmp.Or(o.parent, o); own.Map != nil {
		for _, view := range own.Maps() {
			pool.Maps = append(pool.Maps, &view.Map.Spec)
		}
	}
	return pool
}

// pools has the report of each member that counts, in the members' order.
func (o *Observed) pools() (nodes []string, reports []*v1alpha1.StorageNodeStatus) {
	if o.Map == nil {
		return nil, nil
	}
	for _, member := range o.Map.Spec.Members {
		if report := o.Reports.of(member); report != nil && report.Pool != nil && counts(&o.Map.Spec, member.Store) {
			nodes, reports = append(nodes, member.Node), append(reports, report)
		}
	}
	return nodes, reports
}

func (o *Observed) nodesWhere(holds func(*v1alpha1.PoolReport) bool) (found []string) {
	nodes, reports := o.pools()
	for i, report := range reports {
		if holds(report.Pool) {
			found = append(found, nodes[i])
		}
	}
	return found
}

func (o *Observed) usage() *v1alpha1.ClusterUsage {
	usage := &v1alpha1.ClusterUsage{}
	if pool := o.Pool(); len(pool.Homes()) > 0 {
		usage.WritableBytes = new(pool.Free(&v1alpha1.VolumeSpec{ReplicationFactor: o.Map.Spec.ReplicationFactor}))
	}
	_, reports := o.pools()
	for _, report := range reports {
		usage.CapacityBytes += report.Pool.CapacityBytes
		usage.AvailableBytes += report.Pool.AvailableBytes
		usage.KeptBytes += report.Pool.KeptBytes
		usage.StoredBytes += report.Pool.StoredBytes
		usage.LogicalBytes += report.Pool.PinnedBytes
		if room := report.Pool.StoredBytes + report.Pool.AvailableBytes; room > 0 {
			usage.FullestPPM = max(usage.FullestPPM, int32(min(1e6, 1e6*float64(report.Pool.StoredBytes+report.Pool.KeptBytes)/float64(room))))
		}
	}
	for _, m := range o.Maps() {
		var mapped, copies int64
		for _, report := range reports {
			mapped += report.MapReport(m.Map.Spec.ReplicationFactor).MappedBytes
		}
		for _, shard := range m.Map.Spec.Shards {
			copies += int64(len(shard.InSync))
		}
		usage.LogicalBytes += int64(float64(mapped) / (float64(copies) / float64(len(m.Map.Spec.Shards))))
	}
	return usage
}

// nextHistory adds a sample only along with a change, so that time alone writes no status.
func nextHistory(old *v1alpha1.StorageClusterStatus, usage *v1alpha1.ClusterUsage, now time.Time) []v1alpha1.Fill {
	const most, longest = 64, 28 * 24 * time.Hour
	history := slices.Clone(old.History)
	sample := v1alpha1.Fill{At: metav1.NewTime(now).Rfc3339Copy(), PPM: usage.FullestPPM, CapacityBytes: usage.CapacityBytes}
	if len(history) > 0 && history[0].CapacityBytes != usage.CapacityBytes {
		return nil
	}
	if old.Usage == nil || old.Usage.FullestPPM == usage.FullestPPM {
		return history
	}
	for len(history) > 1 && now.Sub(history[1].At.Time) > longest {
		history = history[1:]
	}
	if n := len(history); n > 0 && now.Sub(history[n-1].At.Time) < max(3*time.Second, min(longest, now.Sub(history[0].At.Time))/most) {
		return history
	}
	if len(history) == most {
		for i := range most / 2 {
			history[i] = history[2*i]
		}
		history = history[:most/2]
	}
	return append(history, sample)
}

func (o *Observed) setPoolConditions(status *v1alpha1.StorageClusterStatus) {
	set := func(kind string, truth bool, reason, format string, args ...any) {
		v1alpha1.SetCondition(&status.Conditions, o.Cluster.Generation, kind, truth, reason, fmt.Sprintf(format, args...))
	}
	if full := o.nodesWhere(func(pool *v1alpha1.PoolReport) bool { return pool.Full }); len(full) > 0 {
		set(v1alpha1.ConditionPoolFull, true, "PoolFull",
			"StorageCluster %q: the pool is full on %s %q, so writes of new data fail, first those of the volumes that grow fastest. Overwrites, reads, trims and deletes go on. Delete volumes, or delete files and run fstrim.",
			o.Cluster.Name, plural(len(full), "node"), full)
	} else {
		set(v1alpha1.ConditionPoolFull, false, "PoolHasRoom", "No node refuses new data.")
	}
	for _, percent := range fillingSteps {
		if filling := o.nodesWhere(func(pool *v1alpha1.PoolReport) bool {
			return pool.StoredBytes+pool.KeptBytes > (pool.StoredBytes+pool.AvailableBytes)/100*percent
		}); len(filling) > 0 {
			set(v1alpha1.ConditionPoolFilling, true, "PoolFilling",
				"StorageCluster %q: over %d%% of the room is used or reserved on %s %q. New volumes are refused from %d%%, and writes fail when one node is full. Add drives or nodes, or delete volumes and snapshots.",
				o.Cluster.Name, percent, plural(len(filling), "node"), filling, capacity.CrowdedPPM/10_000)
			return
		}
	}
	set(v1alpha1.ConditionPoolFilling, false, "PoolHasRoom", "No node has used or reserved %d%% of its room.", fillingSteps[len(fillingSteps)-1])
}
