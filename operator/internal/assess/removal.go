package assess

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

// A node that is drained for a reboot comes back with its drives. One that an autoscaler or a managed
// pool drains does not, so its copies move away while it still serves, and its guard stands until they have.

// managedPoolLabels mark the nodes of GKE, EKS and AKS, whose upgrades replace each machine that they drain.
var managedPoolLabels = []string{"cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup", "kubernetes.azure.com/agentpool"}

// A pool drains a node as soon as its replacement is ready, which then needs up to this long to offer its drives.
const joiningTime = 10 * time.Minute

// IsDraining is true for a cordoned node, and for one that is being drained without a cordon.
func IsDraining(node *corev1.Node) bool { return node.Spec.Unschedulable || isBeingDeleted(node) }

func isBeingDeleted(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect == corev1.TaintEffectNoSchedule && slices.Contains(resources.RemovalTaints, taint.Key)
	})
}

func isBeingReplaced(node *corev1.Node) bool {
	return node.Spec.Unschedulable && slices.ContainsFunc(managedPoolLabels, func(key string) bool { return node.Labels[key] != "" })
}

// isRetiring says whether a node that the spec selects must hand its copies on all the same.
// A cordon may yet be lifted, so it counts only where enough other nodes stay. EKS, and GKE in a blue-green upgrade,
// cordon all old nodes first. Those then stay until their own drain, for a node whose drain has begun.
func (o *Observed) isRetiring(node *corev1.Node) bool {
	if isBeingDeleted(node) {
		return true
	}
	if !isBeingReplaced(node) {
		return false
	}
	staying, isDrained := int32(0), o.isDrained(node.Name)
	for i := range o.Nodes {
		other := &o.Nodes[i]
		stays := !IsDraining(other) || isDrained && !o.isDrained(other.Name)
		if report := o.Reports[other.Name]; report != nil && report.Store != "" && stays && o.wanted(other.Name) {
			staying++
		}
	}
	return staying >= o.Cluster.Spec.ReplicationFactor
}

// removalWaits is empty unless the node's machine is about to go for good, and should not yet.
func (o *Observed) removalWaits(node *corev1.Node) string {
	if !isBeingDeleted(node) && !isBeingReplaced(node) {
		return ""
	}
	waits := func(format string, args ...any) string {
		return fmt.Sprintf("Node %q cannot be removed now, because ", node.Name) + fmt.Sprintf(format, args...)
	}
	moving, staying, last := o.copiesOn(node.Name)
	switch {
	case o.hasPinned(node.Name) && !o.runs(node.Name):
		return waits("it has the only copy of pinned volumes or snapshots, and is down. Bring it back, or give them up by deleting its machine and its Node.")
	case o.hasPinned(node.Name):
		return waits("it has the only copy of pinned volumes or snapshots. Copy them to other volumes, and delete them.")
	case moving:
		return waits("its copies are still moving to other nodes. Wait, and do not force the drain.")
	case !staying:
		return ""
	}
	if next := o.joiningNode(); next != "" {
		return waits("the new node %q is to take its copies. It waits for that node's drives.", next)
	}
	// A pool that adds no node first would wait in vain, so there the rule for a reboot has to do.
	if last || isBeingDeleted(node) {
		return waits("no other node can take its copies. Add a storage node.")
	}
	return ""
}

// copiesOn says whether the node has in-sync copies that the plan has elsewhere, ones that it has there, and a shard's last.
func (o *Observed) copiesOn(node string) (moving, staying, last bool) {
	for _, view := range o.mapsInUse() {
		spec := &view.Map.Spec
		for _, member := range spec.Members {
			if member.Node != node {
				continue
			}
			for number, shard := range spec.Shards {
				if slices.Contains(shard.InSync, member.Store) {
					isHome := slices.Contains(spec.Plan.Shards[number].Homes, member.Store)
					moving, staying, last = moving || !isHome, staying || isHome, last || len(shard.InSync) == 1
				}
			}
		}
	}
	return moving, staying, last
}

// joiningNode is a new node that may be about to get copies, if there is one.
func (o *Observed) joiningNode() string {
	for _, name := range o.Selected() {
		node, report := o.node(name), o.Reports[name]
		hasNoDrives := report != nil && readiness(report).Reason == v1alpha1.ReasonNoDrives
		if o.Now.Sub(node.CreationTimestamp.Time) < joiningTime && o.wanted(name) && !IsDraining(node) && !hasNoDrives && !o.NeedsPod(name) {
			return name
		}
	}
	return ""
}
