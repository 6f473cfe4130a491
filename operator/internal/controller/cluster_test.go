package controller

import (
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

func daemonSet() *appsv1.DaemonSet {
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: v1alpha1.NodePodName}}
}

func secretKey(cluster string) client.ObjectKey {
	return client.ObjectKey{Namespace: apitest.Namespace, Name: v1alpha1.SecretName(cluster)}
}

func (s *suite) secret(t *testing.T) *corev1.Secret {
	secret := &corev1.Secret{}
	require.NoError(t, s.Get(t.Context(), secretKey("main"), secret))
	return secret
}

func (s *suite) shardMap(t *testing.T) *v1alpha1.ShardMap {
	shardMap := &v1alpha1.ShardMap{}
	require.NoError(t, s.Get(t.Context(), client.ObjectKey{Name: "main-rf3"}, shardMap))
	return shardMap
}

func (s *suite) requireAbsent(t *testing.T, key client.ObjectKey, kind client.Object) {
	t.Helper()
	require.True(t, apierrors.IsNotFound(s.Get(t.Context(), key, kind)), "%s exists", key)
}

func (s *suite) testBareCluster(t *testing.T) {
	require.NoError(t, s.Create(t.Context(), s.cluster))
	s.awaitCluster(t, v1alpha1.ConditionReady, "NoDrivesSelected", "kubectl get drives")
	require.NoError(t, uuid.Validate(s.cluster.Status.ID))

	secret := s.secret(t)
	require.Equal(t, s.cluster.Status.ID, string(secret.Data["id"]))
	require.GreaterOrEqual(t, len(secret.Data["key"]), 32)
	require.Empty(t, secret.OwnerReferences)

	pods, class := daemonSet(), &storagev1.StorageClass{ObjectMeta: named("orlop")}
	s.Await(t, pods, func(c *assert.CollectT) {
		require.Contains(c, pods.Spec.Template.Spec.Containers[1].Args, "--cluster=main")
	})
	s.Await(t, class, func(c *assert.CollectT) { require.Equal(c, "csi.orlop.io", class.Provisioner) })
}

func (s *suite) testSecondCluster(t *testing.T) {
	second := &v1alpha1.StorageCluster{ObjectMeta: named("another")}
	require.NoError(t, s.Create(t.Context(), second))
	s.Await(t, second, func(c *assert.CollectT) {
		apitest.HasCondition(c, second.Status.Conditions, v1alpha1.ConditionReady, "AnotherCluster", `"main" is`)
	})
	require.Empty(t, second.Status.ID)
	s.requireAbsent(t, secretKey("another"), &corev1.Secret{})
	require.NoError(t, s.Delete(t.Context(), second))
}

func (s *suite) testDaemonSet(t *testing.T) {
	ctx, pods := t.Context(), daemonSet()
	selectNodes := func(selector map[string]string) {
		require.NoError(t, s.Change(ctx, s.cluster, func() { s.cluster.Spec.NodeSelector = selector }))
	}
	selectNodes(map[string]string{"not a label": "x"})
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "ApplyFailed", "nodeSelector", "not a label")

	selectNodes(map[string]string{"disk": "yes"})
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "SelectorMatchesNothing", "disk=yes")
	s.Await(t, pods, func(c *assert.CollectT) {
		require.NotNil(c, pods.Spec.Template.Spec.Affinity)
		terms := pods.Spec.Template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		require.Equal(c, []string{"yes"}, terms[0].MatchExpressions[0].Values)
		require.Equal(c, []string{s.cluster.Status.ID}, terms[1].MatchExpressions[0].Values)
	})

	selectNodes(nil)
	s.Await(t, pods, func(c *assert.CollectT) { require.Nil(c, pods.Spec.Template.Spec.Affinity) })

	require.NoError(t, s.Change(ctx, pods, func() { pods.Spec.Template.Spec.Containers[0].Image = "tampered" }))
	s.Await(t, pods, func(c *assert.CollectT) { require.Equal(c, "orlop:test", pods.Spec.Template.Spec.Containers[0].Image) })
}

func (s *suite) testTooFewNodes(t *testing.T) {
	require.NoError(t, s.Change(t.Context(), s.cluster, func() { s.cluster.Spec.Drives.Capacity = []v1alpha1.DriveSelector{{Model: "*"}} }))
	// Longer than an event's note may be.
	refusal := `Node "c": /dev/vdb holds an ext4 filesystem. ` + strings.Repeat("é", 600)
	s.report(t, "a", v1alpha1.ReasonServing, nil)
	s.report(t, "b", v1alpha1.ReasonServing, nil)
	s.report(t, "c", v1alpha1.ReasonNoDrives, func(status *v1alpha1.StorageNodeStatus) {
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionDrivesUsable, false, v1alpha1.ReasonHoldsData, refusal)
	})
	s.report(t, "d", v1alpha1.ReasonNoDrives, nil)

	s.awaitCluster(t, v1alpha1.ConditionReady, "TooFewNodes", "replicationFactor 3 needs 3 nodes with usable drives, found 2", "c says NoDrives")
	s.awaitCluster(t, v1alpha1.ConditionConfigured, v1alpha1.ReasonHoldsData, refusal)
	s.awaitWarning(t, "TooFewNodes", "found 2")
	s.awaitWarning(t, v1alpha1.ReasonHoldsData, "holds an ext4 filesystem")
}

func (s *suite) testForming(t *testing.T) {
	s.report(t, "d", v1alpha1.ReasonStarting, nil)
	s.report(t, "c", v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) { status.Conditions = status.Conditions[:1] })
	s.awaitCluster(t, v1alpha1.ConditionReady, "WaitingForNodes", "1 of 4 nodes", "d says Starting")
	s.requireAbsent(t, client.ObjectKey{Name: "main-rf3"}, &v1alpha1.ShardMap{})

	s.report(t, "d", v1alpha1.ReasonNoDrives, nil)
	s.awaitCluster(t, v1alpha1.ConditionReady, "ShardsWaiting", "256 of 256")
	shardMap := s.shardMap(t)
	require.Equal(t, []v1alpha1.Member{{Node: "a", Store: storeOf("a")}, {Node: "b", Store: storeOf("b")}, {Node: "c", Store: storeOf("c")}}, shardMap.Spec.Members)
	require.Empty(t, shardMap.OwnerReferences)

	for node, led := range map[string]int32{"a": 86, "b": 85, "c": 85} {
		s.report(t, node, v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) {
			status.Maps = []v1alpha1.MapReport{{ReplicationFactor: 3, Version: 1, Led: led, Writable: led}}
		})
	}
	s.awaitCluster(t, v1alpha1.ConditionReady, "Serving")
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "Configured")
	s.Await(t, shardMap, func(c *assert.CollectT) {
		require.Len(c, shardMap.Status.Endpoints, 3)
		apitest.HasCondition(c, shardMap.Status.Conditions, v1alpha1.ConditionReady, "Writable")
	})
}

func (s *suite) testFullPool(t *testing.T) {
	s.report(t, "b", v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) { status.Pool = &v1alpha1.PoolReport{Full: true} })
	s.awaitCluster(t, v1alpha1.ConditionPoolFull, "PoolFull", `node ["b"]`)
	s.awaitWarning(t, "PoolFull", "Delete volumes")

	s.report(t, "b", v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) { status.Pool.Full = false })
	s.awaitCluster(t, v1alpha1.ConditionPoolFull, "PoolHasRoom")
}

func (s *suite) testIdle(t *testing.T) {
	// The status's time is renewed now and then, so this starts well before the next renewal.
	s.Await(t, s.cluster, func(c *assert.CollectT) {
		require.WithinDuration(c, time.Now(), s.cluster.Status.ObservedAt.Time, 8*time.Second)
	})
	before := s.writes.Load()
	// One write that is due shows that the operator has started.
	require.NoError(t, s.Delete(t.Context(), &storagev1.StorageClass{ObjectMeta: named("orlop")}))
	s.Await(t, &storagev1.StorageClass{ObjectMeta: named("orlop")}, func(*assert.CollectT) {})
	time.Sleep(time.Second)
	started := s.writes.Load()
	require.LessOrEqual(t, started-before, int64(3), "the class, perhaps twice, and the last operator's last event")

	node := &corev1.Node{ObjectMeta: named("a")}
	require.NoError(t, s.Change(t.Context(), node, func() { node.Labels["starts"] = "a-pass" }))
	time.Sleep(time.Second)
	require.Equal(t, started, s.writes.Load())
}

func (s *suite) recreate(t *testing.T) {
	require.NoError(t, client.IgnoreNotFound(s.Delete(t.Context(), s.cluster)))
	require.NoError(t, client.IgnoreNotFound(s.Change(t.Context(), s.cluster, func() { s.cluster.Finalizers = nil })))
	s.cluster = &v1alpha1.StorageCluster{ObjectMeta: named("main"), Spec: s.cluster.Spec}
	require.NoError(t, s.Create(t.Context(), s.cluster))
}

func (s *suite) testRecreation(t *testing.T) {
	id, secret, shardMap := s.cluster.Status.ID, s.secret(t), s.shardMap(t)
	s.recreate(t)
	s.awaitCluster(t, v1alpha1.ConditionReady, "Serving")
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "Configured")
	require.Equal(t, id, s.cluster.Status.ID)
	require.Equal(t, secret, s.secret(t))
	require.Equal(t, shardMap.UID, s.shardMap(t).UID)
}

func (s *suite) testLosses(t *testing.T) {
	id := s.cluster.Status.ID
	require.NoError(t, s.Delete(t.Context(), s.secret(t)))
	s.recreate(t)
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "SecretMissing", id)
	s.requireAbsent(t, secretKey("main"), &corev1.Secret{})

	require.NoError(t, s.Delete(t.Context(), s.shardMap(t)))
	s.awaitCluster(t, v1alpha1.ConditionReady, "SecretMissing", "its ShardMap is gone")
	s.requireAbsent(t, client.ObjectKey{Name: "main-rf3"}, &v1alpha1.ShardMap{})
}
