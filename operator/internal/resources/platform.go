package resources

import (
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// RemovalTaints are put on a node by Karpenter and by Cluster Autoscaler, which then delete its machine.
// Neither need cordon it.
var RemovalTaints = []string{"karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"}

const karpenterKeeps = "karpenter.sh/do-not-disrupt"

// KeepNodeAnnotations stop both autoscalers from choosing a node, each with the value "true".
var KeepNodeAnnotations = []string{"cluster-autoscaler.kubernetes.io/scale-down-disabled", karpenterKeeps}

// platformLabels are those of a node that can run Orlop's image.
func platformLabels() map[string]string {
	return map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"}
}

// IsSupported is false for a node of another system or architecture. Kubelet may have yet to label it.
func IsSupported(node *corev1.Node) bool {
	for key, want := range platformLabels() {
		if have, found := node.Labels[key]; found && have != want {
			return false
		}
	}
	return true
}

// removalTolerations let a node pod restart, and outlast Karpenter's drain, while its copies move away.
func removalTolerations() (tolerations []corev1.Toleration) {
	for _, key := range RemovalTaints {
		tolerations = append(tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	}
	return tolerations
}

// conditionTaints keep no node pod from a node that is ready. Kubernetes lifts the first two by itself, and has a
// DaemonSet's pods on the host's network tolerate the rest.
var conditionTaints = []string{
	corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable, corev1.TaintNodeNetworkUnavailable,
	corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
}

// UntoleratedTaint is one for which the DaemonSet would make no pod on a node that is ready, or nil.
func UntoleratedTaint(cluster *v1alpha1.StorageCluster, node *corev1.Node) *corev1.Taint {
	tolerations := slices.Concat(cluster.Spec.Tolerations, removalTolerations())
	for i := range node.Spec.Taints {
		taint := &node.Spec.Taints[i]
		tolerated := slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), taint, false) })
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !tolerated && !slices.Contains(conditionTaints, taint.Key) {
			return taint
		}
	}
	return nil
}
