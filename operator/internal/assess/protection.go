package assess

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/placement"
)

// rebuilder tries out the loss of nodes. The maps share the room, so each gets what those before it leave.
func rebuilder(views ...*Observed) (obstacle func(v1alpha1.ID) string) {
	var clusters []placement.Cluster
	for _, view := range views {
		clusters = append(clusters, view.presentPlacement())
	}
	return func(lost v1alpha1.ID) (reason string) {
		used := map[v1alpha1.ID]float64{}
		for i, cluster := range clusters {
			cluster.Stores = slices.Clone(cluster.Stores)
			for k := range cluster.Stores {
				cluster.Stores[k].Room.ForShards -= used[cluster.Stores[k].ID]
			}
			taken, obstacle := cluster.Rebuild(views[i].Map.Spec.Plan.Shards, lost)
			for store, bytes := range taken {
				used[store] += bytes
			}
			reason = cmp.Or(reason, obstacle)
		}
		return reason
	}
}

// obstacle says why other nodes cannot take all of a member's copies in this map. It is empty if they can.
func (o *Observed) obstacle(member v1alpha1.Member) string { return rebuilder(o)(member.Store) }

// rebuildOutlook says what becomes of the copies of a member that is down.
func (o *Observed) rebuildOutlook(member v1alpha1.Member) string {
	at, absent := o.rebuildAt(member)
	if !absent {
		return ""
	}
	switch o.obstacle(member) {
	case v1alpha1.ReasonNoSpareNode:
		return " No other failure domain can take its copies, so they wait for it or for a new node."
	case v1alpha1.ReasonNoRoom:
		return " The other nodes have no room for all of its copies, so some wait for it, for more drives or nodes, or for deletes."
	}
	return fmt.Sprintf(" Unless it is back by %s, its copies are rebuilt on other nodes.", at.UTC().Format(time.RFC3339))
}

// setProtection says what the cluster would survive, and lists what falls short of its nodes' promise.
func (o *Observed) setProtection(status *v1alpha1.StorageClusterStatus) {
	status.Tolerates = nil
	if o.Map == nil {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionRebuildable)
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionZonesSpread)
		return
	}
	status.Tolerates = append(status.Tolerates, o.tolerance("node", func(node string) string { return node }))
	if label := o.Cluster.Spec.FailureDomain; label != "" && label != corev1.LabelTopologyZone {
		status.Tolerates = append(status.Tolerates, o.tolerance(label, o.domain))
	}
	if slices.ContainsFunc(o.Map.Spec.Members, func(m v1alpha1.Member) bool { return o.zone(m.Node) != "" }) {
		status.Tolerates = append(status.Tolerates, o.tolerance("zone", o.zone))
	}

	unrebuildable := o.unrebuildable()
	setCondition(&status.Conditions, o.Cluster.Generation, v1alpha1.ConditionRebuildable, unrebuildable,
		Problemf("Rebuildable", "The copies of any one node could be rebuilt on the others."))
	// With no node to spare, a cluster is as it was made.
	listProblems(status, v1alpha1.ConditionRebuildable, slices.DeleteFunc(unrebuildable, func(p Problem) bool { return p.Reason != v1alpha1.ReasonNoRoom }))

	copies := int(o.Map.Spec.ReplicationFactor)
	if o.presentPlacement().PerZone(copies) == copies {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionZonesSpread)
		return
	}
	crowded := o.overMaps((*Observed).crowdedZones)
	setCondition(&status.Conditions, o.Cluster.Generation, v1alpha1.ConditionZonesSpread, crowded,
		Problemf("Spread", "The plan spreads each shard's copies over the zones."))
	listProblems(status, v1alpha1.ConditionZonesSpread, crowded)
}

func (o *Observed) unrebuildable() (problems []Problem) {
	if o.Map.Spec.ReplicationFactor == 1 {
		return []Problem{Problemf(v1alpha1.ReasonNoSpareNode, "StorageCluster %q keeps one copy, so there is nothing to rebuild a lost node from.", o.Cluster.Name)}
	}
	obstacle, nodes := rebuilder(o.mapsInUse()...), map[string][]string{}
	for _, member := range o.Map.Spec.Members {
		reason := obstacle(member.Store)
		nodes[reason] = append(nodes[reason], member.Node)
	}
	if lost := nodes[v1alpha1.ReasonNoRoom]; len(lost) > 0 {
		problems = append(problems, Problemf(v1alpha1.ReasonNoRoom,
			"StorageCluster %q: the loss of %s %q could not be rebuilt, because the others have no room for all of the copies. Add drives or nodes, or delete volumes and snapshots.",
			o.Cluster.Name, plural(len(lost), "node"), lost))
	}
	if lost := nodes[v1alpha1.ReasonNoSpareNode]; len(lost) > 0 {
		problems = append(problems, Problemf(v1alpha1.ReasonNoSpareNode,
			"StorageCluster %q: the loss of %s %q could not be rebuilt, because no other failure domain is up to take the copies. Add a node to have one spare.",
			o.Cluster.Name, plural(len(lost), "node"), lost))
	}
	return problems
}

func (o *Observed) crowdedZones() []Problem {
	spec := &o.Map.Spec
	cluster := o.presentPlacement()
	perZone := cluster.PerZone(int(spec.ReplicationFactor))
	crowded := cluster.Crowded(spec.Plan.Shards, perZone)
	if crowded == 0 {
		return nil
	}
	rooms := map[string]float64{}
	for _, store := range cluster.Stores {
		if store.Zone != "" && store.State == placement.Open {
			rooms[store.Zone] += store.Room.Total
		} else if store.Zone != "" && store.State == placement.Waiting {
			rooms[store.Zone] += 0
		}
	}
	smallest := slices.MinFunc(slices.Sorted(maps.Keys(rooms)), func(a, b string) int { return cmp.Compare(rooms[a], rooms[b]) })
	return []Problem{Problemf("ZoneTooSmall",
		"StorageCluster %q: %d of %d shards have over %d of their %d copies in one zone, because zone %q has too little room on nodes that are up. Add drives or nodes there, or set spec.failureDomain to spread at any cost in room.",
		o.Cluster.Name, crowded, len(spec.Shards), perZone, spec.ReplicationFactor, smallest)}
}

// tolerance takes the worst shard, and has it lose the domains with the most of its copies first.
func (o *Observed) tolerance(of string, domain func(node string) string) v1alpha1.Tolerance {
	least := v1alpha1.Tolerance{Of: of, Writes: o.Map.Spec.ReplicationFactor, Data: o.Map.Spec.ReplicationFactor}
	for _, view := range o.mapsInUse() {
		spec, domains := &view.Map.Spec, map[v1alpha1.ID]string{}
		for _, member := range spec.Members {
			if view.down(member) == nil {
				domains[member.Store] = domain(member.Node)
			}
		}
		for _, shard := range spec.Shards {
			copies, left := map[string]int32{}, int32(0)
			for _, store := range shard.InSync {
				if name, up := domains[store]; up {
					copies[name]++
					left++
				}
			}
			var writes int32
			for _, lost := range slices.Backward(slices.Sorted(maps.Values(copies))) {
				if left -= lost; left >= spec.Plan.MinCopies {
					writes++
				}
			}
			least.Writes, least.Data = min(least.Writes, writes), min(least.Data, max(0, int32(len(copies))-1))
		}
	}
	return least
}
