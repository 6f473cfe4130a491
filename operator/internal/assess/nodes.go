package assess

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// node is nil for one that is not in Kubernetes.
func (o *Observed) node(name string) *corev1.Node {
	if i, found := slices.BinarySearchFunc(o.Nodes, name, func(n corev1.Node, name string) int { return cmp.Compare(n.Name, name) }); found {
		return &o.Nodes[i]
	}
	return nil
}

// domain is one and the same for all nodes that lack the label, since nothing shows that they fail apart.
func (o *Observed) domain(name string) string {
	if node := o.node(name); node != nil && o.Cluster.Spec.FailureDomain != "" {
		return node.Labels[o.Cluster.Spec.FailureDomain]
	}
	return "node/" + name
}

// zone is empty for a node without the standard label.
func (o *Observed) zone(name string) string {
	if node := o.node(name); node != nil {
		return node.Labels[corev1.LabelTopologyZone]
	}
	return ""
}

// wanted says whether the spec asks for a store on the node.
func (o *Observed) wanted(name string) bool {
	node := o.node(name)
	return node != nil && o.labelled(node) && len(o.Cluster.Spec.DrivesFor(name).Capacity) > 0 && !o.isRetiring(node)
}

// dismissed is false for a node that is gone from Kubernetes, which may be a mishap and counts as an outage.
func (o *Observed) dismissed(name string) bool {
	return len(o.Cluster.Spec.DrivesFor(name).Capacity) == 0 || o.node(name) != nil && !o.wanted(name)
}

func (o *Observed) leaving(name string) bool { return o.dismissed(name) && !o.hasPinned(name) }

// hasPinned asks the node too, which knows of snapshots and of volumes that have lost their object.
func (o *Observed) hasPinned(name string) bool {
	report := o.Reports[name]
	return report != nil && report.Pool != nil && report.Pool.PinnedBytes > 0 && o.node(name) != nil ||
		slices.ContainsFunc(o.Volumes, func(volume v1alpha1.Volume) bool {
			pinned := volume.Spec.Pinned
			return pinned != nil && pinned.Node == name && !volume.Spec.DeleteData && o.successor(*pinned) == ""
		})
}

// NeedsPod says whether the node's pod must run even if the selector no longer matches it.
func (o *Observed) NeedsPod(name string) bool {
	return slices.ContainsFunc(o.mapsInUse(), func(view *Observed) bool {
		spec := &view.Map.Spec
		return slices.ContainsFunc(spec.Members, func(m v1alpha1.Member) bool {
			return m.Node == name && (spec.IsHome(m.Store) || spec.IsInSync(m.Store) || o.hasPinned(name) || o.isGateway(name))
		})
	})
}

// presentMembers has one member for each node: the store that the node shows, or else its last.
func (o *Observed) presentMembers() []v1alpha1.Member {
	var present []v1alpha1.Member
	for _, member := range o.Map.Spec.Members {
		if i := slices.IndexFunc(present, func(m v1alpha1.Member) bool { return m.Node == member.Node }); i < 0 {
			present = append(present, member)
		} else if o.Reports.of(present[i]) == nil {
			present[i] = member
		}
	}
	return present
}

// misplaced lists what keeps the plan from following the spec.
func (o *Observed) misplaced() []Problem {
	var problems []Problem
	label, name := o.Cluster.Spec.FailureDomain, o.Cluster.Name
	for _, node := range o.Selected() {
		if o.wanted(node) && o.domain(node) == "" {
			problems = append(problems, Problemf("DomainUnknown",
				"Node %q lacks the label %s that spec.failureDomain names, so it shares a domain with all others that lack it. Label it.", node, label).on(node))
		}
	}
	if o.Map == nil {
		return problems
	}
	spec, domains := &o.Map.Spec, map[v1alpha1.ID]string{}
	for _, member := range spec.Members {
		domains[member.Store] = o.domain(member.Node)
		if !o.dismissed(member.Node) || !spec.IsHome(member.Store) && !o.hasPinned(member.Node) {
			continue
		}
		if o.hasPinned(member.Node) {
			problems = append(problems, Problemf(v1alpha1.ReasonDrainBlocked,
				"Node %q cannot leave, because it has the only copy of pinned volumes or snapshots. Delete those, or select the node again.", member.Node).on(member.Node))
		} else if o.obstacle(member) == v1alpha1.ReasonNoRoom {
			problems = append(problems, Problemf(v1alpha1.ReasonDrainBlocked,
				"Node %q cannot leave, because the other nodes have no room for its copies. Add drives or a node, delete volumes, or select this one again.", member.Node).on(member.Node))
		} else {
			problems = append(problems, Problemf(v1alpha1.ReasonDrainBlocked,
				"Node %q cannot leave, because no other failure domain can take its copies. Add a node, or select this one again.", member.Node).on(member.Node))
		}
	}
	if slices.ContainsFunc(spec.Plan.Shards, func(shard v1alpha1.PlannedShard) bool {
		seen := map[string]bool{}
		for _, home := range shard.Homes {
			seen[domains[home]] = true
		}
		return len(seen) < len(shard.Homes)
	}) {
		problems = append(problems, Problemf("TooFewDomains",
			"StorageCluster %q: some shards have two copies in one failure domain, because the nodes that are up and have room have fewer than %d values of %s. Add nodes or drives, or correct their labels.",
			name, spec.ReplicationFactor, label))
	}
	return problems
}
