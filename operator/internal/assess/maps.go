package assess

import (
	"maps"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// UseMaps takes the cluster's maps. The one for its own replication factor says which nodes are members.
func (o *Observed) UseMaps(shardMaps []v1alpha1.ShardMap) {
	own := o.Cluster.Spec.ReplicationFactor
	shardMaps = slices.DeleteFunc(shardMaps, func(m v1alpha1.ShardMap) bool { return m.Spec.Cluster != o.Cluster.Name })
	slices.SortFunc(shardMaps, func(a, b v1alpha1.ShardMap) int { return int(a.Spec.ReplicationFactor - b.Spec.ReplicationFactor) })
	first := slices.IndexFunc(shardMaps, func(m v1alpha1.ShardMap) bool { return m.Spec.ReplicationFactor == own })
	// Another stands in only to show that the spec differs from the data, and not while this one is being made again.
	if first < 0 && len(shardMaps) > 0 && !o.isHeld(own) {
		first = 0
	}
	if o.Map, o.Others = nil, nil; first < 0 {
		return
	}
	o.Map = &shardMaps[first]
	for i := range shardMaps {
		if i != first {
			o.Others = append(o.Others, &Observed{Map: &shardMaps[i], parent: o})
		}
	}
}

// Maps is this view, and then the same for each of the other maps.
func (o *Observed) Maps() []*Observed {
	for _, other := range o.Others {
		other.Cluster, other.ClusterID, other.Namespace, other.Now = o.Cluster, o.ClusterID, o.Namespace, o.Now
		other.Nodes, other.Reports, other.Volumes, other.Undrained = o.Nodes, o.Reports, o.Volumes, o.Undrained
	}
	return append([]*Observed{o}, o.Others...)
}

// isHeld says whether any engine has a map for a replication factor.
func (o *Observed) isHeld(copies int32) bool {
	for _, report := range o.Reports {
		if slices.ContainsFunc(report.Maps, func(m v1alpha1.MapReport) bool { return m.ReplicationFactor == copies }) {
			return true
		}
	}
	return false
}

// LackingMap is the first version of a map that some volume waits for, once there are nodes enough.
// One that engines hold is theirs to make again.
func (o *Observed) LackingMap() *v1alpha1.ShardMapSpec {
	var up []v1alpha1.Member
	domains := map[string]bool{}
	for _, member := range o.presentMembers() {
		if o.wanted(member.Node) && o.down(member) == nil && slices.Contains(o.Map.Spec.Active, member.Store) {
			up, domains[o.domain(member.Node)] = append(up, member), true
		}
	}
	for i := range o.Volumes {
		volume := &o.Volumes[i].Spec
		copies := volume.ReplicationFactor
		exists := slices.ContainsFunc(o.Maps(), func(m *Observed) bool { return m.Map.Spec.ReplicationFactor == copies })
		if copies > 1 && !exists && volume.Cluster == o.Cluster.Name && !volume.DeleteData && len(domains) >= int(copies) && o.specFits() && !o.isHeld(copies) {
			spec := o.firstMap(up, copies, o.Map.Spec.Plan.Aligned)
			spec.Members = o.presentMembers()
			return &spec
		}
	}
	return nil
}

// mapsInUse leaves out the other maps that hold nothing. Engines keep those, but no one need wait for them.
func (o *Observed) mapsInUse() []*Observed {
	return slices.DeleteFunc(o.Maps(), func(m *Observed) bool {
		return m != o && !m.Map.Spec.HoldsAnything(maps.Values(o.Reports), o.Volumes)
	})
}

// overMaps gathers each map's problems, and says each thing once.
func (o *Observed) overMaps(problemsOf func(*Observed) []Problem) (all []Problem) {
	for _, m := range o.mapsInUse() {
		for _, problem := range problemsOf(m) {
			if !slices.Contains(all, problem) {
				all = append(all, problem)
			}
		}
	}
	return all
}
