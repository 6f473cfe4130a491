package resources

import (
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"orlop.io/orlop/api/v1alpha1"
)

// GuardLabel holds, on a guard pod and its budget, the name of both. A canary pod has its own name there.
const GuardLabel = "orlop.io/guard"

// GuardName names a node's guard pod and its budget.
func GuardName(node string) string { return labelName("orlop-guard-", node) }

// CanaryName sorts before the guard's, for tools that evict one pod after another.
func CanaryName(node string) string { return labelName("orlop-canary-", node) }

// labelName also fits in a label.
func labelName(prefix, node string) string {
	name := prefix + node
	if len(name) <= validation.LabelValueMaxLength {
		return name
	}
	return fmt.Sprintf("%s-%.6x", strings.TrimRight(name[:50], ".-"), sha256.Sum256([]byte(node)))
}

// The owner also lets kubectl drain evict the pod without --force.
func guardMeta(cluster *v1alpha1.StorageCluster, name string, install Install) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Name: name, Namespace: install.Namespace, Labels: Labels(), OwnerReferences: v1alpha1.OwnedBy("StorageCluster", cluster)}
	meta.Labels[GuardLabel] = meta.Name
	return meta
}

// GuardPod does nothing. It stands for the node pod, which a drain ignores because it is a DaemonSet's.
func GuardPod(cluster *v1alpha1.StorageCluster, node string, install Install) *corev1.Pod {
	meta := guardMeta(cluster, GuardName(node), install)
	// Karpenter waits for such a pod even while it is pending, and no budget holds it.
	meta.Annotations = map[string]string{karpenterKeeps: "true"}
	return idlePod(meta, node, install)
}

// CanaryPod has no budget, so a drain evicts it at once. Kubernetes keeps no other record that tells a drain from a cordon.
func CanaryPod(cluster *v1alpha1.StorageCluster, node string, install Install) *corev1.Pod {
	return idlePod(guardMeta(cluster, CanaryName(node), install), node, install)
}

func idlePod(meta metav1.ObjectMeta, node string, install Install) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName: node,
		Containers: []corev1.Container{{
			Name: "guard", Image: install.Image, ImagePullPolicy: install.ImagePullPolicy,
			// A container's first process ignores SIGTERM unless it traps it, and systemd would wait 90 s at shutdown.
			Command: []string{"sh", "-c", "trap exit TERM; sleep infinity & wait"},
			SecurityContext: &corev1.SecurityContext{
				RunAsUser: new(int64(65532)), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
		// Karpenter's drain ignores a pod that tolerates its NoSchedule taint. Only the scheduler heeds such
		// taints, and this pod names its node.
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}},
		// A budget does not hold a pending pod, so it must not wait for the pod network.
		HostNetwork:                   true,
		PriorityClassName:             install.PriorityClass,
		ServiceAccountName:            install.ServiceAccount,
		AutomountServiceAccountToken:  new(false),
		ImagePullSecrets:              install.pullSecrets(),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(0)),
	}}
}

// HoldsAutoscalers is false for a guard pod that Karpenter would ignore. A pod's tolerations cannot be taken away.
func HoldsAutoscalers(guard *corev1.Pod) bool { return guard.Annotations[karpenterKeeps] == "true" }

// GuardBudget never allows an eviction. To let a drain pass, the operator deletes the pod.
func GuardBudget(cluster *v1alpha1.StorageCluster, node string, install Install) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: guardMeta(cluster, GuardName(node), install), Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(1)),
		Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{GuardLabel: GuardName(node)}},
	}}
}
