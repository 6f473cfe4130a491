package assess

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/placement"
)

// FirstMap is version 1, in which every home is in sync.
func (o *Observed) FirstMap(members []v1alpha1.Member) v1alpha1.ShardMapSpec {
	return o.firstMap(members, o.Cluster.Spec.ReplicationFactor, o.HasOnlyNewPods)
}

func (o *Observed) firstMap(members []v1alpha1.Member, copies int32, aligned bool) v1alpha1.ShardMapSpec {
	wanted := &o.Cluster.Spec
	spec := v1alpha1.ShardMapSpec{
		Cluster: o.Cluster.Name, ClusterID: o.ClusterID, ReplicationFactor: copies, Members: members, Version: 1,
		Plan: v1alpha1.Plan{Version: 1, MinCopies: wanted.CopiesNeeded(copies), FailureTimeout: *wanted.FailureTimeout, Aligned: aligned},
	}
	for _, member := range members {
		spec.Active = append(spec.Active, member.Store)
	}
	open := func(v1alpha1.Member) placement.Store { return placement.Store{State: placement.Open} }
	spec.Plan.Shards = o.candidates(members, copies, open).Revise(placement.Initial(members, int(copies), int(wanted.Shards)))
	for _, shard := range spec.Plan.Shards {
		spec.Shards = append(spec.Shards, v1alpha1.Shard{Epoch: 1, Primary: shard.Homes[0], InSync: slices.Clone(shard.Homes)})
	}
	return spec
}

// NextMap is the map with the members and the plan that it should have now.
func (o *Observed) NextMap() v1alpha1.ShardMapSpec {
	old := &o.Map.Spec
	next := *old.DeepCopy()
	// A cluster that was made again with other values says nothing about this map.
	if !o.specFits() {
		return next
	}
	next.Members = append(next.Members, o.joiners()...)
	slices.SortStableFunc(next.Members, func(a, b v1alpha1.Member) int { return cmp.Compare(a.Node, b.Node) })

	plan := &next.Plan
	plan.Abandoned, plan.Rollback = nil, o.rollbackOrder()
	for _, member := range next.Members {
		if o.abandoned(member) && counts(&next, member.Store) {
			plan.Abandoned = append(plan.Abandoned, member.Store)
		}
	}
	plan.Shards = o.placement(next.Members).Revise(plan.Shards)
	plan.MinCopies, plan.FailureTimeout = o.Cluster.Spec.CopiesNeeded(old.ReplicationFactor), *o.Cluster.Spec.FailureTimeout

	// After a restore of etcd, engines have later plans than this one, and would ignore it.
	highest := plan.Version
	for _, report := range o.Reports {
		highest = max(highest, report.MapReport(old.ReplicationFactor).Plan)
	}
	if highest > plan.Version || !equality.Semantic.DeepEqual(*plan, old.Plan) {
		plan.Version = highest + 1
	}

	// A selected node stays a member while it is away, so that its peers notice its return.
	// So does one with pinned volumes, since only a member has a guard and keeps its pod.
	next.Members = slices.DeleteFunc(next.Members, func(m v1alpha1.Member) bool {
		isAwaited := o.wanted(m.Node) || o.node(m.Node) != nil && o.hasPinned(m.Node)
		return !counts(&next, m.Store) && !next.IsHome(m.Store) && (!isAwaited || o.successor(m) != "")
	})
	return next
}

func (o *Observed) specFits() bool {
	return (o.parent != nil || o.Map.Spec.ReplicationFactor == o.Cluster.Spec.ReplicationFactor) && len(o.Map.Spec.Shards) == int(o.Cluster.Spec.Shards)
}

// counts says whether the engines reckon with a store.
func counts(spec *v1alpha1.ShardMapSpec, store v1alpha1.ID) bool {
	return slices.Contains(spec.Active, store) || spec.IsInSync(store)
}

// joiners are the new stores, and those that a restore of etcd took out of the members.
func (o *Observed) joiners() []v1alpha1.Member {
	var joiners []v1alpha1.Member
	spec := &o.Map.Spec
	room := MaxMembers - len(o.presentMembers())
	for i := range o.Nodes {
		node := o.Nodes[i].Name
		report := o.Reports[node]
		if report == nil || slices.ContainsFunc(spec.Members, func(m v1alpha1.Member) bool { return m.Store == report.Store }) {
			continue
		}
		fresh := o.current(node) != nil && readiness(report).Reason == v1alpha1.ReasonServing && o.wanted(node)
		if !slices.ContainsFunc(spec.Members, func(m v1alpha1.Member) bool { return m.Node == node }) && fresh {
			room--
			fresh = room >= 0
		}
		if fresh || counts(spec, report.Store) {
			joiners = append(joiners, v1alpha1.Member{Store: report.Store, Node: node})
		}
	}
	return joiners
}

// candidates gives each member its place in the cluster and its room, beside what `state` says of it.
func (o *Observed) candidates(members []v1alpha1.Member, copies int32, state func(v1alpha1.Member) placement.Store) placement.Cluster {
	rooms, shardBytes := o.Pool().Rooms(members, copies)
	cluster := placement.Cluster{ShardBytes: shardBytes}
	for _, member := range members {
		store := state(member)
		store.ID, store.Domain, store.Zone, store.Room = member.Store, o.domain(member.Node), o.zone(member.Node), rooms[member.Store]
		cluster.Stores = append(cluster.Stores, store)
	}
	return cluster
}

// placement is where this map's shards can go.
func (o *Observed) placement(members []v1alpha1.Member) placement.Cluster {
	return o.candidates(members, o.Map.Spec.ReplicationFactor, func(member v1alpha1.Member) placement.Store { return o.state(member, members) })
}

// presentPlacement is that of the map's own members. It must not be changed.
func (o *Observed) presentPlacement() placement.Cluster {
	if o.placed != nil {
		return *o.placed
	}
	return o.placement(o.Map.Spec.Members)
}

// keepPlacements works each map's out once, for as long as nothing that was observed changes.
func (o *Observed) keepPlacements() (release func()) {
	views := o.Maps()
	for _, view := range views {
		if view.Map != nil {
			view.placed = new(view.placement(view.Map.Spec.Members))
		}
	}
	return func() {
		for _, view := range views {
			view.placed = nil
		}
	}
}

func (o *Observed) state(member v1alpha1.Member, members []v1alpha1.Member) placement.Store {
	store := placement.Store{State: placement.Waiting}
	successor := v1alpha1.Member{Store: o.successor(member), Node: member.Node}
	switch {
	case successor.Store != "":
		if slices.Contains(members, successor) && o.outlived(member) {
			store.State, store.Successor = placement.Leaving, successor.Store
		}
	case o.leaving(member.Node) || o.lost(member) || o.vacates(member):
		store.State = placement.Leaving
	case !o.outlivesAll(member) || o.hasHandedOver(member):
	case o.down(member) == nil:
		store.State = placement.Open
	}
	return store
}

// successor is the store that the member's node has in its place, if any.
func (o *Observed) successor(member v1alpha1.Member) v1alpha1.ID {
	if report := o.Reports[member.Node]; report != nil && report.Store != member.Store {
		return report.Store
	}
	return ""
}

// outlived says whether each of a wiped member's shards is in sync on a store that is not wiped too.
func (o *Observed) outlived(member v1alpha1.Member) bool {
	wiped := map[v1alpha1.ID]bool{}
	for _, m := range o.Map.Spec.Members {
		wiped[m.Store] = o.successor(m) != ""
	}
	return !slices.ContainsFunc(o.Map.Spec.Shards, func(shard v1alpha1.Shard) bool {
		return slices.Contains(shard.InSync, member.Store) && !slices.ContainsFunc(shard.InSync, func(id v1alpha1.ID) bool { return !wiped[id] })
	})
}

// outlivesAll is false for a new store on a node whose old one is still needed.
func (o *Observed) outlivesAll(member v1alpha1.Member) bool {
	return !slices.ContainsFunc(o.Map.Spec.Members, func(old v1alpha1.Member) bool {
		return old.Node == member.Node && old != member && !o.outlived(old)
	})
}

// rebuildAt is when an absent member's copies are given to others. With one copy there is nothing to rebuild from.
func (o *Observed) rebuildAt(member v1alpha1.Member) (time.Time, bool) {
	absence := o.absence(member.Store)
	if absence == nil || o.Map.Spec.ReplicationFactor == 1 {
		return time.Time{}, false
	}
	// No one waits for a node that was deleted, as an autoscaler or a managed upgrade does.
	if o.node(member.Node) == nil {
		return absence.Since.Time, true
	}
	return absence.Since.Add(o.Cluster.Spec.RebuildAfter.Duration), true
}

func (o *Observed) lost(member v1alpha1.Member) bool {
	at, absent := o.rebuildAt(member)
	return absent && (!o.Now.Before(at) && o.down(member) != nil || o.abandoned(member))
}

func (o *Observed) abandoned(member v1alpha1.Member) bool {
	return slices.Contains(o.Cluster.Spec.AbandonNodesAcceptingDataLoss, member.Node) && o.down(member) != nil
}

// absence is nil for an active store, and until the map's status has noted it.
func (o *Observed) absence(store v1alpha1.ID) *v1alpha1.Absence {
	i := slices.IndexFunc(o.Map.Status.Absent, func(a v1alpha1.Absence) bool { return a.Store == store })
	if i < 0 || slices.Contains(o.Map.Spec.Active, store) {
		return nil
	}
	return &o.Map.Status.Absent[i]
}

// UntilRebuild is the time to the next rebuild, or the limit if that is sooner.
func (o *Observed) UntilRebuild(limit time.Duration) time.Duration {
	if o.Map == nil {
		return limit
	}
	for _, m := range o.Maps() {
		for _, member := range m.Map.Spec.Members {
			if at, absent := m.rebuildAt(member); absent && at.After(o.Now) {
				limit = min(limit, at.Sub(o.Now))
			}
		}
	}
	return limit
}
