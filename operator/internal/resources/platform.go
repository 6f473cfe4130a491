package resources

import (
	corev1 "k8s.io/api/core/v1"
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
