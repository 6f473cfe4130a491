package assess

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"orlop.io/orlop/api/v1alpha1"
)

const reasonNodeDown = "NodeDown"

// down says why a member does not serve. It is nil for one that does.
func (o *Observed) down(member v1alpha1.Member) *Problem {
	node := member.Node
	index := slices.IndexFunc(o.Nodes, func(n corev1.Node) bool { return n.Name == node })
	report := o.Reports[node]
	switch {
	case index < 0:
		return new(Problemf(reasonNodeDown, "Node %q holds data, but is not in Kubernetes. Bring it back under that name.", node))
	case !o.labelled(&o.Nodes[index]):
		return new(Problemf(reasonNodeDown, "Node %q holds data, but no longer matches spec.nodeSelector. Give it its labels back.", node))
	case report == nil:
		return &Problem{Reason: reasonNodeDown, Message: o.silent(node)}
	case readiness(report).Reason != v1alpha1.ReasonServing:
		return new(readiness(report))
	case report.Store != member.Store:
		return new(Problemf(v1alpha1.ReasonStoreMissing,
			"Node %q shows store %s, but the shard map names %s. Put its drives back.", node, report.Store, member.Store))
	case NotReady(&o.Nodes[index]):
		return new(Problemf(reasonNodeDown, "Node %q is not ready in Kubernetes. Bring it back.", node))
	}
	return o.unreachable(member, report)
}

// unreachable finds a node that died with its agent, and so still reports that it serves.
//
// A link breaks at both ends, and a dead node cannot say so. Where each end accuses the other, one
// may be repeating what it said before it died, so the later word counts.
func (o *Observed) unreachable(member v1alpha1.Member, own *v1alpha1.StorageNodeStatus) *Problem {
	for _, peer := range o.Map.Spec.Members {
		witness := o.Reports.of(peer)
		if witness == nil || readiness(witness).Reason != v1alpha1.ReasonServing {
			continue
		}
		charge, reply := brokenLink(witness, member.Store), brokenLink(own, peer.Store)
		if charge == nil || reply != nil && charge.Since.Before(&reply.Since) {
			continue
		}
		cause := ""
		if charge.Error != "" {
			cause = fmt.Sprintf(" Node %q says: %s", peer.Node, charge.Error)
		}
		return new(Problemf(reasonNodeDown, "Node %q cannot be reached from node %q. Check that its engine runs, and that port %d is open at %s.%s",
			member.Node, peer.Node, own.Endpoint.PeerPort, own.Endpoint.Address, cause))
	}
	return nil
}

func brokenLink(report *v1alpha1.StorageNodeStatus, to v1alpha1.ID) *v1alpha1.UnreachablePeer {
	if i := slices.IndexFunc(report.Unreachable, func(p v1alpha1.UnreachablePeer) bool { return p.Store == to }); i >= 0 {
		return &report.Unreachable[i]
	}
	return nil
}

// unhealthy lists what keeps a formed cluster from taking writes on every shard.
func (o *Observed) unhealthy() []Problem {
	var problems []Problem
	var writable, diverged int
	for _, member := range o.Map.Spec.Members {
		if problem := o.down(member); problem != nil {
			problems = append(problems, *problem)
			continue
		}
		for _, m := range o.Reports.of(member).Maps {
			if m.ReplicationFactor == o.Map.Spec.ReplicationFactor {
				writable += int(m.Writable)
				diverged += int(m.Diverged)
			}
		}
	}
	total := len(o.Map.Spec.Shards)
	if diverged > 0 {
		problems = append(problems, Problemf("ShardsDiverged",
			"StorageCluster %q: in %d %s a copy has less than it once acknowledged, so they take no writes. If a node's drives were restored from an old image, put the current ones back.",
			o.Cluster.Name, diverged, plural(diverged, "shard")))
	}
	if writable < total {
		problems = append(problems, Problemf("ShardsWaiting",
			"StorageCluster %q: writes to %d of %d shards wait until all their copies serve.", o.Cluster.Name, total-writable, total))
	}
	return problems
}
