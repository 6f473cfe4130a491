package assess

import (
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

// A drained node may lose its power at any time, and the others would wait for it until they have evicted it.
// So it has itself evicted before its guard goes, and catches up when it is uncordoned or needed.

// HandingOver names the nodes that are to stay out of the maps. It needs the guards.
func (o *Observed) HandingOver() (nodes []string) {
	for _, guard := range o.Guards {
		if guard.HandsOver {
			nodes = append(nodes, guard.Node)
		}
	}
	return nodes
}

// AwaitsEviction is true for a pod that a drain would take off its node for good, and has not begun to.
func AwaitsEviction(pod *corev1.Pod) bool {
	_, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	_, isGuard := pod.Labels[resources.GuardLabel]
	cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	// A DaemonSet's pods are among those that tolerate a cordon.
	mayReturn := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), cordon, false) })
	hasEnded := pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return !isMirror && !isGuard && !mayReturn && !hasEnded
}

// mayHandOver also asks the maps that hold nothing, as the engine does. An agent that reports no gateway knows no hand-over.
func (o *Observed) mayHandOver(node string, away awayStores) bool {
	report := o.Reports[node]
	return report != nil && report.Gateway != nil && !slices.ContainsFunc(o.Maps(), func(m *Observed) bool { return len(m.shortShards(node, away)) > 0 })
}

// hasHandedOver is true for a member that is out of the map by order, and not by a fault.
func (o *Observed) hasHandedOver(member v1alpha1.Member) bool {
	return slices.Contains(o.Map.Status.HandingOver, member.Node) && !counts(&o.Map.Spec, member.Store)
}

// handedOver is why such a member lacks its copies.
func (o *Observed) handedOver(member v1alpha1.Member) Problem {
	return Problemf("HandedOver", "Node %q is drained and has handed over, so that it can stop at any time. Uncordon it.%s", member.Node, o.rebuildOutlook(member))
}

// vacates says whether a drained member's copies go to other nodes, as far as those can take them. That is so at once
// where the shards can spare no copy, and otherwise when it has been out for as long as a dead node may be.
func (o *Observed) vacates(member v1alpha1.Member) bool {
	at, absent := o.rebuildAt(member)
	return o.isDrained(member.Node) && (absent && !o.Now.Before(at) || slices.Contains(o.vacating(), member.Node))
}

// vacating names the drained nodes that are emptied because the shards can spare no copy. They are no more than the
// others can replace: if two shared one spare node, each would keep some copies, and writes would wait for both.
func (o *Observed) vacating() (nodes []string) {
	spec := &o.Map.Spec
	if o.Cluster.Spec.CopiesNeeded(spec.ReplicationFactor) < spec.ReplicationFactor {
		return nil
	}
	staying, emptied, others := map[string]int{}, []string{}, []string{}
	for _, member := range o.presentMembers() {
		if !o.wanted(member.Node) {
			continue
		}
		switch staying[o.domain(member.Node)]++; {
		case !o.isDrained(member.Node):
		case spec.IsHome(member.Store):
			others = append(others, member.Node)
		default:
			emptied = append(emptied, member.Node)
		}
	}
	// One that has had its turn keeps it.
	for _, node := range append(emptied, others...) {
		domain := o.domain(node)
		if staying[domain] == 1 && len(staying) <= int(spec.ReplicationFactor) {
			continue
		}
		if staying[domain]--; staying[domain] == 0 {
			delete(staying, domain)
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func (o *Observed) runs(node string) bool {
	return slices.ContainsFunc(o.Map.Spec.Members, func(m v1alpha1.Member) bool { return m.Node == node && o.down(m) == nil })
}

// isCountedOn says whether the node runs, and some I/O would wait if it stopped.
func (o *Observed) isCountedOn(node string) bool {
	return o.runs(node) && slices.ContainsFunc(o.mapsInUse(), func(view *Observed) bool {
		return slices.ContainsFunc(view.Map.Spec.Members, func(m v1alpha1.Member) bool { return m.Node == node && counts(&view.Map.Spec, m.Store) })
	})
}

// isGateway says whether any attachment still has a path through the node. A pinned volume's never moves.
func (o *Observed) isGateway(node string) bool {
	return slices.ContainsFunc(o.Volumes, func(volume v1alpha1.Volume) bool {
		return volume.Spec.Pinned == nil && slices.ContainsFunc(volume.Spec.Attachments, func(a v1alpha1.Attachment) bool { return slices.Contains(a.Gateways, node) })
	})
}

// soleGatewayOf finds a host that is connected to the node, and to none of the others that can be counted on.
func (o *Observed) soleGatewayOf(node string, others []string) (*v1alpha1.Volume, *v1alpha1.Attachment) {
	for i := range o.Volumes {
		volume := &o.Volumes[i]
		for j := range volume.Spec.Attachments {
			attachment := &volume.Spec.Attachments[j]
			uses := func(gateway string) bool {
				return slices.Contains(attachment.Gateways, gateway) && ptr.Deref(o.Reports.connected(gateway, volume, attachment), false)
			}
			if volume.Spec.Pinned == nil && uses(node) && !slices.ContainsFunc(others, uses) {
				return volume, attachment
			}
		}
	}
	return nil, nil
}

func (o *Observed) awaitedHost(node string, others []string) string {
	volume, attachment := o.soleGatewayOf(node, others)
	if volume == nil {
		return ""
	}
	return fmt.Sprintf("it is the only path of host %q to Volume %q. It waits for that host to connect to another gateway. If this lasts, check the orlop-csi-node pod there.",
		attachment.Host, volume.Name)
}

// hostWaits holds a drain that would take a host's only path. Where no other node could give it one, the shards decide.
func (o *Observed) hostWaits(node string, away awayStores) string {
	var others []string
	for _, m := range o.Map.Spec.Members {
		if m.Node != node && away[m.Store] == "" {
			others = append(others, m.Node)
		}
	}
	if len(others) == 0 || !o.runs(node) {
		return ""
	}
	if cause := o.awaitedHost(node, others); cause != "" {
		return fmt.Sprintf("Node %q cannot be drained now, because %s", node, cause)
	}
	return ""
}

// leaversInUse names the deselected nodes that have given their copies up, and stay only for a host.
func (o *Observed) leaversInUse() (problems []Problem) {
	if o.Map == nil {
		return nil
	}
	var staying []string
	for _, m := range o.Map.Spec.Members {
		if o.wanted(m.Node) && o.down(m) == nil {
			staying = append(staying, m.Node)
		}
	}
	for _, m := range o.Map.Spec.Members {
		if !o.dismissed(m.Node) || o.Map.Spec.IsInSync(m.Store) || o.down(m) != nil {
			continue
		}
		if cause := o.awaitedHost(m.Node, staying); cause != "" {
			problems = append(problems, Problemf(v1alpha1.ReasonAwaitsHost, "Node %q cannot leave yet, because %s", m.Node, cause).on(m.Node))
		}
	}
	return problems
}
