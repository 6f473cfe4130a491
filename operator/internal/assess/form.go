package assess

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

// MaxMembers is how many nodes can hold data.
const MaxMembers = 256

// Form gives the members of the first shard map, or else what it waits for.
//
// A node that joins later has to fetch its share, so one is left out only on evidence: the
// spec selects no drives for it, or its agent found none that is usable under the latest spec.
func (o *Observed) Form() ([]v1alpha1.Member, []Problem) {
	cluster := o.Cluster
	if cluster.Spec.Adopt != "" && cluster.Spec.Adopt == o.ClusterID && cluster.Status.ShardMap == "" {
		return nil, slices.Concat([]Problem{Problemf("Adopting",
			"StorageCluster %q waits until enough nodes of cluster %s have opened their stores and linked.", cluster.Name, o.ClusterID)}, o.awaiting(), o.idle())
	}
	if o.HasFormed() || cluster.Spec.Adopt != "" {
		return nil, append([]Problem{Problemf("ShardMapMissing",
			"StorageCluster %q: its ShardMap is gone, so nothing can change or fail over. The nodes make it again from their drives once enough of them are up and linked. Bring them up.",
			cluster.Name)}, o.awaiting()...)
	}
	if !selectsDrives(&cluster.Spec) {
		return nil, []Problem{Problemf("NoDrivesSelected",
			"StorageCluster %q selects no drives. See what the nodes have with \"kubectl get drives\", then set spec.drives.", cluster.Name)}
	}

	var members []v1alpha1.Member
	var awaited, leftOut []Problem
	for _, node := range o.Selected() {
		if len(cluster.Spec.DrivesFor(node).Capacity) == 0 {
			continue
		}
		report := o.current(node)
		if report == nil {
			awaited = append(awaited, Problem{Message: o.silent(node)})
			continue
		}
		switch state := readiness(report); state.Reason {
		case v1alpha1.ReasonServing:
			members = append(members, v1alpha1.Member{Store: report.Store, Node: node})
		case v1alpha1.ReasonNoDrives:
			leftOut = append(leftOut, state)
		default:
			awaited = append(awaited, state)
		}
	}

	copies := int(cluster.Spec.ReplicationFactor)
	switch found := len(members) + len(awaited); {
	case found < copies:
		return nil, slices.Concat([]Problem{Problemf("TooFewNodes",
			"StorageCluster %q: replicationFactor %d needs %d %s with usable drives, found %d. Add nodes or drives, or lower replicationFactor.",
			cluster.Name, copies, copies, plural(copies, "node"), found)}, leftOut, o.unselected(), awaited)
	case len(awaited) > 0:
		return nil, append([]Problem{Problemf("WaitingForNodes",
			"StorageCluster %q waits for %d of %d %s. To go on without one for now, list it in spec.nodeOverrides with no drives.",
			cluster.Name, len(awaited), found, plural(found, "node"))}, awaited...)
	case found > MaxMembers:
		return nil, []Problem{Problemf("TooManyNodes",
			"StorageCluster %q: %d nodes have usable drives, and the limit is %d. Narrow spec.nodeSelector.", cluster.Name, found, MaxMembers)}
	}
	domains := map[string]bool{}
	for _, member := range members {
		domains[o.domain(member.Node)] = true
	}
	if len(domains) < copies {
		return nil, append([]Problem{Problemf("TooFewDomains",
			"StorageCluster %q: replicationFactor %d needs nodes with %d values of the label %s, found %d. Label the nodes, or change spec.failureDomain.",
			cluster.Name, copies, copies, cluster.Spec.FailureDomain, len(domains))}, o.misplaced()...)
	}
	return members, nil
}

// awaiting says which nodes the agents need before they make a lost map again.
func (o *Observed) awaiting() (problems []Problem) {
	for i := range o.Nodes {
		if report := o.Reports[o.Nodes[i].Name]; report != nil {
			if waits := meta.FindStatusCondition(report.Conditions, v1alpha1.ConditionAwaitsNodes); waits != nil {
				problems = append(problems, Problem{Reason: waits.Reason, Message: waits.Message})
			}
		}
	}
	return problems
}

// idle says why selected nodes do not serve.
func (o *Observed) idle() (problems []Problem) {
	for _, node := range o.Selected() {
		if report := o.current(node); report == nil {
			problems = append(problems, Problem{Message: o.silent(node)})
		} else if state := readiness(report); state.Reason != v1alpha1.ReasonServing {
			problems = append(problems, state)
		}
	}
	return problems
}

// HasFormed says whether anything shows that the cluster had a map. A second first map would count stale copies as in sync.
func (o *Observed) HasFormed() bool {
	for _, report := range o.Reports {
		if len(report.Maps) > 0 {
			return true
		}
	}
	return o.Map != nil || o.Cluster.Status.ShardMap != ""
}

func selectsDrives(spec *v1alpha1.StorageClusterSpec) bool {
	return len(spec.Drives.Capacity) > 0 ||
		slices.ContainsFunc(spec.NodeOverrides, func(o v1alpha1.NodeOverride) bool { return len(o.Drives.Capacity) > 0 })
}

// unselected says why there are not more nodes.
func (o *Observed) unselected() []Problem {
	var problems []Problem
	labelled := 0
	for i := range o.Nodes {
		node := &o.Nodes[i]
		if !resources.IsSupported(node) {
			problems = append(problems, Problemf("NodeUnsupported", "Node %q cannot hold copies, because Orlop runs only on x86-64 Linux. Add such a node.", node.Name))
		}
		if !o.labelled(node) {
			continue
		}
		labelled++
		if taint := o.barringTaint(node); taint != nil && o.Reports[node.Name] == nil {
			problems = append(problems, Problemf("NodeTainted",
				"Node %q has the taint %s. To use the node, add that to spec.tolerations.", node.Name, taint.ToString()))
		}
	}
	if labelled < len(o.Nodes) && len(o.Cluster.Spec.NodeSelector) > 0 {
		problems = append(problems, Problemf("NodesUnlabelled",
			"spec.nodeSelector matches %d of %d %s. Label more nodes, or change it.", labelled, len(o.Nodes), plural(len(o.Nodes), "node")))
	}
	return problems
}

func plural(count int, noun string) string {
	if count == 1 {
		return noun
	}
	return noun + "s"
}
