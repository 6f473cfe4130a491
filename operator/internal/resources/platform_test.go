package resources

import (
	"slices"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

func tolerates(pod corev1.PodSpec, key string, effect corev1.TaintEffect) bool {
	return slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool {
		return t.ToleratesTaint(logr.Discard(), &corev1.Taint{Key: key, Effect: effect}, false)
	})
}

// Karpenter evicts, and waits for, exactly the pods that do not tolerate its taint.
func TestKarpenterWaitsForTheGuardAndLeavesTheEngine(t *testing.T) {
	guard := GuardPod(smallCluster(), "a", Install{})
	require.False(t, tolerates(guard.Spec, "karpenter.sh/disrupted", corev1.TaintEffectNoSchedule))
	require.True(t, tolerates(guard.Spec, "example.com/any", corev1.TaintEffectNoExecute), "kubelet would refuse it")
	require.Equal(t, "true", guard.Annotations["karpenter.sh/do-not-disrupt"])

	pod := DaemonSet(smallCluster(), "id", nil, Install{}).Spec.Template.Spec
	require.True(t, tolerates(pod, "karpenter.sh/disrupted", corev1.TaintEffectNoSchedule))
	require.True(t, tolerates(pod, "ToBeDeletedByClusterAutoscaler", corev1.TaintEffectNoSchedule))
	require.False(t, tolerates(pod, "example.com/any", corev1.TaintEffectNoSchedule))
}

func TestNodePodsKeepToTheImagesPlatform(t *testing.T) {
	pod := DaemonSet(smallCluster(), "id", nil, Install{}).Spec.Template.Spec
	require.Equal(t, map[string]string{"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}, pod.NodeSelector)
}

func TestDiscoveryPreemptsNothing(t *testing.T) {
	install, claimed := Install{PriorityClass: "system-node-critical"}, v1alpha1.Drive{}
	claimed.Status.Conditions = []metav1.Condition{{Reason: v1alpha1.ReasonClaimed}}
	bare := smallCluster()
	bare.Spec.Drives, bare.Spec.Memory = v1alpha1.DriveSelection{}, new(resource.MustParse("1Gi"))

	pod := DaemonSet(bare, "id", []v1alpha1.Drive{{}}, install).Spec.Template.Spec
	require.Empty(t, pod.PriorityClassName)
	require.Contains(t, pod.Containers[0].Args, "268435456")
	for _, c := range pod.Containers {
		require.Equal(t, "10m", c.Resources.Requests.Cpu().String(), c.Name)
		require.Equal(t, c.Resources.Limits.Memory(), c.Resources.Requests.Memory(), "%s could push others out of memory", c.Name)
	}

	formed, adopting, overridden := bare.DeepCopy(), bare.DeepCopy(), bare.DeepCopy()
	formed.Status.ShardMap, adopting.Spec.Adopt = "main-rf3", "id"
	overridden.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: "a", Drives: smallCluster().Spec.Drives}}
	for _, cluster := range []*v1alpha1.StorageCluster{formed, adopting, overridden} {
		require.Equal(t, install.PriorityClass, DaemonSet(cluster, "id", nil, install).Spec.Template.Spec.PriorityClassName)
	}
	require.Equal(t, install.PriorityClass, DaemonSet(bare, "id", []v1alpha1.Drive{claimed}, install).Spec.Template.Spec.PriorityClassName)
}
