package fleet

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"orlop.io/orlop/api/apitest"
)

func TestTheWaitEndsForAPodOrANodeThatHasGone(t *testing.T) {
	ctx, server := t.Context(), apitest.Start(t)
	config := server.With(t, "user", rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods", "nodes"}, Verbs: []string{"create", "list"}})
	f := &Fleet{Core: typedcorev1.NewForConfigOrDie(config), Namespace: apitest.Namespace, Image: "orlop"}
	require.NoError(t, f.Start(ctx, "wipe", []string{"busy", "evicted", "silent", "deleted"}, func(string) corev1.PodSpec {
		return corev1.PodSpec{Containers: make([]corev1.Container, 1)}
	}))
	for name, ready := range map[string]corev1.ConditionStatus{"busy": corev1.ConditionTrue, "evicted": corev1.ConditionTrue, "silent": corev1.ConditionUnknown} {
		status := corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}}
		require.NoError(t, server.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: status}))
	}
	for _, pod := range f.Pods {
		pod.Status.Phase = corev1.PodRunning
		require.NoError(t, server.Status().Update(ctx, pod))
	}
	require.NoError(t, server.Delete(ctx, f.Pods["evicted"]))

	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var counts []int
	require.NoError(t, f.Await(ctx, math.MaxInt64, func(done int) {
		if counts = append(counts, done); len(counts) == 1 {
			f.Pods["busy"].Status.Phase = corev1.PodSucceeded
			require.NoError(t, server.Status().Update(ctx, f.Pods["busy"]))
		}
	}, corev1.PodRunning))
	require.Equal(t, []int{3, 4}, counts)
	require.ErrorContains(t, f.Result(ctx, "evicted", nil), "was deleted")
	require.ErrorContains(t, f.Result(ctx, "silent", nil), "no longer Ready")
	require.ErrorContains(t, f.Result(ctx, "deleted", nil), "no longer Ready")
}
