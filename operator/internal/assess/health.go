package assess

import (
	"fmt"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

const reasonNodeDown = "NodeDown"

// down says why a member does not serve. It is nil for one that does, and for one of which nothing
// shows otherwise: an engine serves on without its agent.
func (o *Observed) down(member v1alpha1.Member) *Problem {
	node := member.Node
	report := o.Reports[node]
	switch {
	case o.node(node) == nil:
		return new(Problemf(reasonNodeDown, "Node %q holds data, but is not in Kubernetes. Bring it back under that name.", node))
	case report == nil:
		return &Problem{Reason: reasonNodeDown, Message: o.silent(node)}
	case readiness(report).Reason != v1alpha1.ReasonServing && !isSilent(report):
		return new(readiness(report))
	case report.Store != member.Store:
		return new(Problemf(v1alpha1.ReasonStoreMissing,
			"Node %q shows store %s, but the shard map names %s. Put its drives back.", node, report.Store, member.Store))
	case NotReady(o.node(node)):
		return new(Problemf(reasonNodeDown, "Node %q is not ready in Kubernetes. Bring it back.", node))
	}
	if problem := o.unreachable(member, report); problem != nil {
		return problem
	}
	if isSilent(report) && !slices.Contains(o.Map.Spec.Active, member.Store) {
		return &Problem{Reason: reasonNodeDown, Message: readiness(report).Message}
	}
	// A store that is new has no map yet, and one that died has an old one.
	if absence, held := o.absence(member.Store), report.MapReport(o.Map.Spec.ReplicationFactor).Version; absence != nil && held > 0 && held < absence.Version {
		return new(Problemf(reasonNodeDown, "Node %q was evicted, and has not reported since. Bring it back.", node))
	}
	if !slices.Contains(o.Map.Spec.Active, member.Store) {
		return o.slow(member)
	}
	return nil
}

// unreachable finds a node that died with its agent, and so still reports that it serves.
//
// A link breaks at both ends, and a dead node cannot say so. Where each end accuses the other, one
// may be repeating what it said before it died, so the later word counts. An evicted node's word
// counts only against a node that is silent, and a silent node's never.
func (o *Observed) unreachable(member v1alpha1.Member, own *v1alpha1.StorageNodeStatus) *Problem {
	silent := isSilent(own)
	active := slices.Contains(o.Map.Spec.Active, member.Store) && !silent
	for _, peer := range o.Map.Spec.Members {
		witness := o.Reports.of(peer)
		if witness == nil || len(witness.Unreachable) == 0 || readiness(witness).Reason != v1alpha1.ReasonServing ||
			!silent && !slices.Contains(o.Map.Spec.Active, peer.Store) {
			continue
		}
		charge, reply := brokenLink(witness, member.Store), brokenLink(own, peer.Store)
		if charge == nil || active && reply != nil && charge.Since.Before(&reply.Since) {
			continue
		}
		cause := fmt.Sprintf("Check that its engine runs, and that port %d is open at %s.", own.Endpoint.PeerPort, own.Endpoint.StorageAddresses()[0].Address)
		// An engine's error has its own remedy.
		if charge.Error != "" {
			cause = fmt.Sprintf("Node %q says: %s", peer.Node, charge.Error)
		}
		return new(Problemf(reasonNodeDown, "Node %q cannot be reached from node %q. %s", member.Node, peer.Node, cause))
	}
	return nil
}

func brokenLink(report *v1alpha1.StorageNodeStatus, to v1alpha1.ID) *v1alpha1.UnreachablePeer {
	if i := slices.IndexFunc(report.Unreachable, func(p v1alpha1.UnreachablePeer) bool { return p.Store == to }); i >= 0 {
		return &report.Unreachable[i]
	}
	return nil
}

// unwritable lists what keeps a formed cluster from taking writes on every shard.
func (o *Observed) unwritable() []Problem {
	spec := &o.Map.Spec
	// By primary: the shards with enough copies, and those without.
	led, short := map[v1alpha1.ID]int{}, map[v1alpha1.ID]int{}
	for _, shard := range spec.Shards {
		if len(shard.InSync) >= int(spec.Plan.MinCopies) {
			led[shard.Primary]++
		} else {
			short[shard.Primary]++
		}
	}
	var problems []Problem
	waiting, diverged := len(spec.Shards), 0
	for _, member := range spec.Members {
		if problem := o.down(member); problem != nil {
			if spec.IsHome(member.Store) || spec.IsInSync(member.Store) {
				problems = append(problems, problem.on(member.Node))
			}
		} else if report := o.Reports.of(member).MapReport(spec.ReplicationFactor); report.Version > 0 {
			// The report may be of the version before, so only what it says is stuck counts.
			stuck := max(0, int(report.Led-report.Writable)-short[member.Store])
			waiting -= max(0, led[member.Store]-stuck)
			diverged += int(report.Diverged)
		}
	}
	if waiting == 0 {
		return nil
	}
	problems = append(problems, o.lostShards()...)
	if diverged > 0 {
		problems = append(problems, Problemf("ShardsDiverged",
			"StorageCluster %q: in %d %s the only in-sync copy has less than it once acknowledged, so they serve nothing. If a node's drives were restored from an old image, put the current ones back.",
			o.Cluster.Name, diverged, plural(diverged, "shard")))
	}
	cause := "each has a primary that is in touch with its copies"
	if len(short) > 0 {
		cause = fmt.Sprintf("each has %d copies in sync. Bring nodes back, or lower spec.minCopies", spec.Plan.MinCopies)
	}
	return append(problems, Problemf("ShardsWaiting",
		"StorageCluster %q: writes to %d of %d shards wait until %s.", o.Cluster.Name, waiting, len(spec.Shards), cause))
}
