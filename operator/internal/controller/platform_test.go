package controller

import (
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// TestPlatforms covers what the operator writes on other programs' objects.
func TestPlatforms(t *testing.T) {
	log.SetLogger(logr.Discard())
	s := &suite{Server: apitest.Start(t), cluster: &v1alpha1.StorageCluster{ObjectMeta: named("main")}}
	s.config = s.As(t, "operator")
	stop := s.startOperator(t)
	t.Run("autoscalers keep the nodes that hold copies", s.testAutoscalers)
	stop()
	t.Run("the driver has one default snapshot class", s.testDefaultSnapshotClass)
}

func (s *suite) testAutoscalers(t *testing.T) {
	const karpenter, autoscaler = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	ctx := t.Context()
	own := map[string]map[string]string{"a": {"example.com/other": "x"}, "b": {karpenter: "true"}, "c": nil}
	for name, annotations := range own {
		require.NoError(t, s.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations}}))
	}
	s.cluster.Spec = v1alpha1.StorageClusterSpec{ReplicationFactor: 3, Drives: v1alpha1.DriveSelection{Capacity: []v1alpha1.DriveSelector{{Model: "*"}}}}
	require.NoError(t, s.Create(ctx, s.cluster))
	s.awaitCluster(t, v1alpha1.ConditionReady, "WaitingForNodes")
	for name := range own {
		s.report(t, name, v1alpha1.ReasonServing, nil)
	}
	for name := range own {
		node := &corev1.Node{ObjectMeta: named(name)}
		s.Await(t, node, func(c *assert.CollectT) {
			require.Subset(c, node.Annotations, map[string]string{karpenter: "true", autoscaler: "true"})
		})
	}

	node := &corev1.Node{ObjectMeta: named("c")}
	require.NoError(t, s.Change(ctx, node, func() {
		node.Spec.Taints = []corev1.Taint{{Key: "karpenter.sh/disrupted", Effect: corev1.TaintEffectNoSchedule}}
	}))
	s.awaitCluster(t, v1alpha1.ConditionDrainable, "DrainWaits", `Node "c" cannot be removed`)
	s.awaitGuards(t, "a", "b", "c")

	// What a wipe leaves.
	require.NoError(t, s.Delete(ctx, s.cluster))
	require.NoError(t, s.Delete(ctx, s.shardMap(t)))
	for name, annotations := range own {
		node := &corev1.Node{}
		apitest.Eventually(t, func(c *assert.CollectT) {
			*node = corev1.Node{}
			require.NoError(c, s.Get(ctx, client.ObjectKey{Name: name}, node))
			require.Equal(c, annotations, node.Annotations)
		})
	}
}

func (s *suite) testDefaultSnapshotClass(t *testing.T) {
	ctx := t.Context()
	crds := envtest.CRDInstallOptions{Paths: []string{apitest.ConfigPath("..", "charts", "orlop", "charts", "snapshot-crds", "crds")}}
	require.NoError(t, envtest.ReadCRDFiles(&crds))
	for _, crd := range crds.CRDs {
		object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(crd)
		require.NoError(t, err)
		require.NoError(t, s.Create(ctx, &unstructured.Unstructured{Object: object}))
	}
	api, err := client.New(s.config, client.Options{})
	require.NoError(t, err)

	for group, kind := range map[string]string{"snapshot": "VolumeSnapshotClass", "groupsnapshot": "VolumeGroupSnapshotClass"} {
		isDefault := group + ".storage.kubernetes.io/is-default-class"
		create := func(name, driver string, annotations map[string]string) *unstructured.Unstructured {
			class := &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": group + ".storage.k8s.io/v1", "kind": kind, "driver": driver, "deletionPolicy": "Delete",
			}}
			class.SetName(name)
			class.SetAnnotations(annotations)
			apitest.Eventually(t, func(c *assert.CollectT) { require.NoError(c, s.Create(ctx, class)) })
			return class
		}
		chart := create("orlop", v1alpha1.CSIDriverName, nil)
		create("foreign", "csi.example.com", map[string]string{isDefault: "true"})
		chosen := func() string {
			require.NoError(t, snapshotClassDefaults{api}.choose(ctx, group, kind))
			require.NoError(t, s.Get(ctx, client.ObjectKeyFromObject(chart), chart))
			return chart.GetAnnotations()[isDefault]
		}

		stop := s.startOperator(t)
		s.Await(t, chart, func(c *assert.CollectT) { require.Equal(c, "true", chart.GetAnnotations()[isDefault]) })
		stop()

		mine := create("mine", v1alpha1.CSIDriverName, map[string]string{isDefault: "true"})
		require.Empty(t, chosen(), "two defaults are as bad as none")
		require.NoError(t, s.Delete(ctx, mine))
		require.Equal(t, "true", chosen())

		require.NoError(t, s.Change(ctx, chart, func() {
			annotations := chart.GetAnnotations()
			annotations[isDefault] = "false"
			chart.SetAnnotations(annotations)
		}))
		require.Equal(t, "false", chosen())
	}
}
