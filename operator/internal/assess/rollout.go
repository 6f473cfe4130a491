package assess

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

const (
	// How long a new pod must have run before the next is restarted.
	provingTime = 15 * time.Second
	// A new pod that has shown no fault, and does not work after this long, halts the rollout too.
	startingTime = 10 * time.Minute
)

// NodeOf names a node pod's node. Until the pod is scheduled, only the affinity that the DaemonSet gave it does.
func NodeOf(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return pod.Spec.NodeName
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

// PlanRollout picks the node pod to restart now, if any, and notes why the rest wait. It needs the guards.
// `isWhole` says that the DaemonSet is current and lacks no pod.
func (o *Observed) PlanRollout(pods []corev1.Pod, isWhole bool) *corev1.Pod {
	var old, fresh []*corev1.Pod
	for i := range pods {
		// A dead node's pod neither ends nor starts. Its copies hold the others up for as long as they count.
		switch pod, node := &pods[i], o.node(NodeOf(&pods[i])); {
		case node == nil || NotReady(node):
		case pod.Annotations[resources.RevisionAnnotation] == o.PodRevision || pod.DeletionTimestamp != nil:
			fresh = append(fresh, pod)
		default:
			old = append(old, pod)
		}
	}
	slices.SortFunc(old, func(a, b *corev1.Pod) int { return cmp.Compare(NodeOf(a), NodeOf(b)) })
	say := func(reason, node, format string, args ...any) {
		left := fmt.Sprintf(" Old node pods left: %d.", len(old))
		o.Rollout = []Problem{{Reason: reason, Node: node, Message: fmt.Sprintf(format, args...) + left}}
	}

	o.Rollout = nil
	converts := slices.ContainsFunc(old, func(pod *corev1.Pod) bool { return resources.HasOldFormat(pod) })
	// Pods can outlive their DaemonSet, and the one that replaces it has the new template.
	if converts && !o.MayConvert && o.HasFormed() {
		o.awaitOrder()
		return nil
	}
	for _, pod := range fresh {
		node := NodeOf(pod)
		// The last pod counts only until it is there: after that, its node's health is like any other's.
		hasArrived := o.Reports[node] == nil || o.Reports[node].PodRevision == o.PodRevision
		if len(old) == 0 && hasArrived || o.works(pod, converts) {
			continue
		}
		// A node that stores nothing may never have had room for the pod.
		if pod.Spec.NodeName == "" && !o.mustServe(node) {
			continue
		}
		if converts && hasArrived && o.isOpening(pod) {
			say("Rolling", node, "Node %q is converting its drives.", node)
			continue
		}
		if pod.DeletionTimestamp != nil && o.Now.Sub(pod.DeletionTimestamp.Time) > startingTime {
			say(v1alpha1.ReasonHalted, node, "Node %q: its pod %s has not ended in ten minutes, so the rollout has stopped. Check the pod's finalizers and the node's kubelet, or reboot the node.", node, pod.Name)
			return nil
		}
		if fault := o.faultOf(pod); fault != "" {
			say(v1alpha1.ReasonHalted, node, "Node %q: its new pod %s does not work (%s), so the rollout has stopped. %s", node, pod.Name, fault, o.remedyFor(pod))
			return nil
		}
		say("Rolling", node, "Node %q is restarting.", node)
	}
	if len(old) == 0 || o.Rollout != nil {
		return nil
	}
	if !isWhole {
		say("Rolling", "", "The DaemonSet %s is making a pod. If this lasts, read its events in namespace %q.", v1alpha1.NodePodName, o.Namespace)
		return nil
	}
	next := old[0]
	isBarred := func(pod *corev1.Pod) bool { return o.taintAgainst(pod) != nil }
	if i := slices.IndexFunc(old, func(pod *corev1.Pod) bool { return o.isIdle(pod) && !isBarred(pod) }); i >= 0 {
		next = old[i]
	} else if i := slices.IndexFunc(old, isBarred); i >= 0 {
		// The other nodes wait too, because a new toleration would restart them again.
		node := NodeOf(old[i])
		say("Waiting", node, "Node %q has the taint %s, so it would get no new pod. Add that to spec.tolerations, or remove the taint.", node, o.taintAgainst(old[i]).ToString())
		return nil
	} else if obstacle := o.obstacleToRestart(); obstacle != nil {
		say("Waiting", obstacle.Node, "The rollout waits until every shard is in sync. %s", obstacle.Message)
		return nil
	}
	say("Rolling", NodeOf(next), "Node %q is restarting.", NodeOf(next))
	return next
}

// works goes by what the new pod itself has reported.
func (o *Observed) works(pod *corev1.Pod, converts bool) bool {
	report := o.Reports[NodeOf(pod)]
	if pod.DeletionTimestamp != nil || report == nil || report.PodRevision != o.PodRevision || len(pod.Status.ContainerStatuses) == 0 {
		return false
	}
	for _, container := range pod.Status.ContainerStatuses {
		if running := container.State.Running; running == nil || o.Now.Sub(running.StartedAt.Time) < provingTime {
			return false
		}
	}
	reason := readiness(report).Reason
	if o.mustServe(NodeOf(pod)) {
		return reason == v1alpha1.ReasonServing
	}
	// A conversion cannot be undone, so it must succeed on any node that is given drives.
	if converts && len(o.Cluster.Spec.DrivesFor(NodeOf(pod)).Capacity) > 0 && (reason == v1alpha1.ReasonEngineFailed || reason == v1alpha1.ReasonStarting) {
		return false
	}
	return reason != v1alpha1.ReasonEngineDown
}

// mustServe stays true for a member whose copies were rebuilt elsewhere, or a bad change would break one node after another.
// Nothing tells that from drives that were dead before, so the user must take such a node out.
func (o *Observed) mustServe(node string) bool {
	return o.Map != nil && (o.NeedsPod(node) ||
		o.wanted(node) && slices.ContainsFunc(o.Map.Spec.Members, func(m v1alpha1.Member) bool { return m.Node == node }))
}

// isOpening is true while a pod that has never crashed opens its store. A conversion takes longer the more that holds.
func (o *Observed) isOpening(pod *corev1.Pod) bool {
	report := o.Reports[NodeOf(pod)]
	return report != nil && readiness(report).Reason == v1alpha1.ReasonStarting && len(pod.Status.ContainerStatuses) > 0 &&
		!slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running == nil || c.RestartCount > 0 })
}

// faultOf is empty for a pod that may only need more time.
func (o *Observed) faultOf(pod *corev1.Pod) string {
	if pod.DeletionTimestamp != nil {
		return ""
	}
	// The scheduler may need a moment to see that the old pod has gone, or to preempt others.
	if pod.Status.NominatedNodeName == "" && o.Now.Sub(pod.CreationTimestamp.Time) > provingTime {
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
				return "it cannot be scheduled: " + strings.TrimSuffix(condition.Message, ".")
			}
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		if ended := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated); ended != nil {
			return fmt.Sprintf("container %s ended with status %d", container.Name, ended.ExitCode)
		} else if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "ContainerCreating" {
			return fmt.Sprintf("container %s: %s", container.Name, waiting.Reason)
		}
	}
	if report := o.Reports[NodeOf(pod)]; report != nil && report.PodRevision == o.PodRevision && readiness(report).Reason == v1alpha1.ReasonEngineFailed {
		return "its engine has failed"
	}
	if o.Now.Sub(pod.CreationTimestamp.Time) > startingTime {
		return "it has not come up in ten minutes"
	}
	return ""
}

// remedyFor is for a pod that has a fault.
func (o *Observed) remedyFor(pod *corev1.Pod) string {
	if pod.Spec.NodeName == "" {
		return "Make room for it on the node, or correct the change or take it back."
	}
	remedy := "Read that pod's logs, and correct the change or take it back."
	if report := o.Reports[NodeOf(pod)]; report != nil && report.PodRevision == o.PodRevision &&
		readiness(report).Reason != v1alpha1.ReasonServing && readiness(report).Reason != v1alpha1.ReasonEngineDown {
		remedy += " If the node's drives are at fault, replace them, or give it an entry with no drives in spec.nodeOverrides."
	}
	return remedy
}

// taintAgainst is a taint that lets a needed pod run on, but would keep its replacement away.
func (o *Observed) taintAgainst(pod *corev1.Pod) *corev1.Taint {
	node := o.node(NodeOf(pod))
	if taint := resources.UntoleratedTaint(o.Cluster, node); taint != nil && o.mustServe(node.Name) {
		return taint
	}
	return nil
}

// isIdle is true where a restart takes no copy away. So a change can repair a node that is down.
func (o *Observed) isIdle(pod *corev1.Pod) bool {
	node := NodeOf(pod)
	runs := slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == "engine" && c.State.Running != nil })
	if !o.HasFormed() || !runs || o.Reports[node] != nil && readiness(o.Reports[node]).Reason == v1alpha1.ReasonEngineFailed {
		return true
	}
	return o.Map != nil && !slices.ContainsFunc(o.mapsInUse(), func(view *Observed) bool {
		return slices.ContainsFunc(view.Map.Spec.Members, func(m v1alpha1.Member) bool { return m.Node == node && view.Map.Spec.IsInSync(m.Store) })
	})
}

func (o *Observed) obstacleToRestart() *Problem {
	if o.Map == nil {
		return new(Problemf("", "The ShardMap is missing."))
	}
	if problems := slices.Concat(o.overMaps((*Observed).degraded), o.overMaps((*Observed).unwritable)); len(problems) > 0 {
		return &problems[0]
	}
	for _, guard := range o.Guards {
		if guard.Passed {
			return new(Problemf("", "Node %q is drained, and may stop at any time. Uncordon it.", guard.Node).on(guard.Node))
		}
	}
	return nil
}
