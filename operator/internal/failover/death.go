// Package failover decides when a node is dead, and which of its pods may start elsewhere. It does no I/O.
//
// A wrong verdict costs a pod its life but harms no data, since no other node is attached before
// the fence. Still, missing evidence means no failover.
package failover

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"orlop.io/orlop/api/v1alpha1"
)

// What the API said before an outage or a restore may be stale, so kubelets get this long to correct it.
const settleTime = 20 * time.Second

// Evidence is what is known of one node.
type Evidence struct {
	Node *corev1.Node
	// When this operator first saw that the node is silent.
	Noticed time.Time
	// All of Kubernetes' nodes.
	Nodes   []corev1.Node
	Cluster *v1alpha1.StorageCluster
	Map     *v1alpha1.ShardMapSpec
	// As in the map's status.
	HandingOver  []string
	StorageNodes []v1alpha1.StorageNode
}

// SilentSince is false for a kubelet that reports, even that it is not ready: it can stop its own pods.
func SilentSince(node *corev1.Node) (time.Time, bool) {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionUnknown {
			return condition.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// DeadAt is when the node counts as dead if nothing changes. Where it never will, doubt says why.
func (e *Evidence) DeadAt() (at time.Time, doubt string) {
	since, silent := SilentSince(e.Node)
	settings := e.Cluster.Spec.WorkloadFailover
	var member, active, inSync bool
	for _, m := range e.Map.Members {
		if m.Node == e.Node.Name {
			member, active, inSync = true, active || slices.Contains(e.Map.Active, m.Store), inSync || e.Map.IsInSync(m.Store)
		}
	}
	switch {
	case !ptr.Deref(settings.Enabled, false) || settings.After == nil:
		return at, "spec.workloadFailover is off"
	case !silent:
		return at, "its kubelet reports"
	case active:
		return at, "the other engines have not evicted it, so it may be running"
	case member && e.hasSteppedAside() && !e.isUnreachable():
		return at, "it was evicted for being cordoned or slow, and the other engines still reach it"
	case inSync || !meta.IsStatusConditionTrue(e.Cluster.Status.Conditions, v1alpha1.ConditionReady):
		return at, "the storage cluster is not ready without it"
	case !member && e.mostAreSilent():
		return at, "most nodes are silent, so the fault may be the control plane's"
	}
	return slices.MaxFunc([]time.Time{since.Add(settings.After.Duration), e.Noticed.Add(min(settings.After.Duration, settleTime))}, time.Time.Compare), ""
}

// hasSteppedAside is true for a node whose eviction was its own wish, and so no sign of death.
func (e *Evidence) hasSteppedAside() bool {
	return slices.Contains(e.HandingOver, e.Node.Name) ||
		slices.ContainsFunc(e.StorageNodes, func(n v1alpha1.StorageNode) bool { return n.Name == e.Node.Name && n.Status.Slow })
}

// isUnreachable says whether an active store has lost its link to the node.
func (e *Evidence) isUnreachable() bool {
	isOwn := func(peer v1alpha1.UnreachablePeer) bool {
		return slices.Contains(e.Map.Members, v1alpha1.Member{Store: peer.Store, Node: e.Node.Name})
	}
	return slices.ContainsFunc(e.StorageNodes, func(n v1alpha1.StorageNode) bool {
		return slices.Contains(e.Map.Active, n.Status.Store) && slices.ContainsFunc(n.Status.Unreachable, isOwn)
	})
}

func (e *Evidence) mostAreSilent() bool {
	count := 0
	for i := range e.Nodes {
		if _, silent := SilentSince(&e.Nodes[i]); silent {
			count++
		}
	}
	return 2*count > len(e.Nodes)
}
