package controller

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

func (s *suite) awaitGuards(t *testing.T, want ...string) {
	t.Helper()
	apitest.Eventually(t, func(c *assert.CollectT) {
		var pods corev1.PodList
		require.NoError(c, s.List(t.Context(), &pods, client.InNamespace(apitest.Namespace)))
		var nodes []string
		for _, pod := range pods.Items {
			if pod.Name == resources.GuardName(pod.Spec.NodeName) {
				nodes = append(nodes, pod.Spec.NodeName)
			}
		}
		require.Equal(c, want, nodes)
	})
}

func (s *suite) cordon(t *testing.T, name string, on bool) {
	node := &corev1.Node{ObjectMeta: named(name)}
	require.NoError(t, s.Change(t.Context(), node, func() { node.Spec.Unschedulable = on }))
}

func canaryOn(node string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: resources.CanaryName(node)}}
}

// evictCanary is what a drain does after its cordon.
func (s *suite) evictCanary(t *testing.T, node string) {
	require.NoError(t, s.SubResource("eviction").Create(t.Context(), canaryOn(node), &policyv1.Eviction{}))
}

func (s *suite) requireGuardStays(t *testing.T, node string) {
	t.Helper()
	require.Never(t, func() bool {
		return apierrors.IsNotFound(s.Get(t.Context(), client.ObjectKey{Namespace: apitest.Namespace, Name: resources.GuardName(node)}, &corev1.Pod{}))
	}, time.Second, 50*time.Millisecond)
}

func (s *suite) testGuards(t *testing.T) {
	ctx := t.Context()
	s.awaitGuards(t, "a", "b", "c", "d")

	// What kubelet and the disruption controller would write.
	name := metav1.ObjectMeta{Namespace: apitest.Namespace, Name: "orlop-guard-a"}
	pod, budget := &corev1.Pod{ObjectMeta: name}, &policyv1.PodDisruptionBudget{ObjectMeta: name}
	s.Await(t, pod, func(c *assert.CollectT) {
		pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		require.NoError(c, s.Status().Update(ctx, pod))
	})
	s.Await(t, budget, func(c *assert.CollectT) {
		budget.Status = policyv1.PodDisruptionBudgetStatus{
			ObservedGeneration: budget.Generation, ExpectedPods: 1, CurrentHealthy: 1,
			DesiredHealthy: budget.Spec.MinAvailable.IntVal, DisruptionsAllowed: 1 - budget.Spec.MinAvailable.IntVal,
		}
		require.NoError(c, s.Status().Update(ctx, budget))
	})
	evict := func() error { return s.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{}) }

	// An eviction with no cordon is no drain, and neither is a later cordon of a node that has no pods.
	s.evictCanary(t, "c")
	s.Await(t, canaryOn("c"), func(*assert.CollectT) {})
	s.cordon(t, "c", true)
	s.requireGuardStays(t, "c")

	// A drain lets its node go only when the other pods have gone.
	workload := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "on-a-cordoned-node"},
		Spec:       corev1.PodSpec{NodeName: "c", Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}
	require.NoError(t, s.Create(ctx, workload))
	s.evictCanary(t, "c")
	s.requireGuardStays(t, "c")
	require.NoError(t, s.DeleteAllOf(ctx, workload, client.InNamespace(workload.Namespace), client.GracePeriodSeconds(0)))
	s.awaitGuards(t, "a", "b", "d")
	s.cordon(t, "a", true)
	s.evictCanary(t, "a")
	s.awaitCluster(t, v1alpha1.ConditionDrainable, "DrainWaits", `Node "a" cannot be drained now`, `node "c" to be uncordoned`)
	s.awaitWarningOn(t, pod.Name, "DrainWaits", `node "c" to be uncordoned`)
	require.True(t, apierrors.IsTooManyRequests(evict()))

	s.swap(t, "a", "b", "d")
	s.cordon(t, "c", false)
	s.awaitCluster(t, v1alpha1.ConditionDrainable, "DrainWaits", `node "c" to come back`)
	m := s.shardMap(t)
	require.NoError(t, s.Change(ctx, m, func() {
		m.Spec.Version, m.Spec.Active = m.Spec.Version+1, append(slices.Clone(m.Spec.Active), storeOf("c"))
	}))
	s.awaitCluster(t, v1alpha1.ConditionDrainable, "DrainWaits", `node "c" to resync`)
	require.True(t, apierrors.IsTooManyRequests(evict()))

	s.swap(t, "a", "b", "c", "d")
	s.awaitGuards(t, "b", "c", "d")
	require.True(t, apierrors.IsNotFound(evict()), "which kubectl takes for success")
	s.awaitCluster(t, v1alpha1.ConditionDrainable, "NoDrainWaits")

	s.cordon(t, "a", false)
	s.awaitGuards(t, "a", "b", "c", "d")
	s.Await(t, canaryOn("a"), func(*assert.CollectT) {})
}
