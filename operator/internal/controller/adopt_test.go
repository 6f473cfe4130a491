package controller

import (
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/placement"
	"orlop.io/orlop/operator/internal/resources"
)

func (s *suite) testAdoption(t *testing.T) {
	ctx, id := t.Context(), s.cluster.Status.ID
	require.NoError(t, s.DeleteAllOf(ctx, &v1alpha1.StorageNode{}))
	s.recreate(t)
	s.awaitCluster(t, v1alpha1.ConditionReady, "WaitingForNodes")
	require.NotEqual(t, id, s.cluster.Status.ID)

	require.ErrorContains(t, s.Change(ctx, s.cluster, func() { s.cluster.Spec.Adopt = "main" }), "must be a cluster's id")
	require.NoError(t, s.Change(ctx, s.cluster, func() { s.cluster.Spec.Adopt = id }))
	s.awaitCluster(t, v1alpha1.ConditionReady, "Adopting", id, `Node "a": its agent has not reported`)
	require.Equal(t, []string{id, id}, []string{s.cluster.Status.ID, string(s.secret(t).Data[v1alpha1.SecretIDField])})

	// From here on, the agents' part.
	spec := v1alpha1.ShardMapSpec{Cluster: "main", ClusterID: id, ReplicationFactor: 3, Version: 9}
	for _, node := range []string{"a", "b", "c"} {
		spec.Members, spec.Active = append(spec.Members, v1alpha1.Member{Store: storeOf(node), Node: node}), append(spec.Active, storeOf(node))
		s.report(t, node, v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) {
			status.Maps = []v1alpha1.MapReport{{ReplicationFactor: 3, Version: 9}}
		})
	}
	s.Await(t, s.cluster, func(c *assert.CollectT) { require.Len(c, s.cluster.Status.Endpoints, 3) })
	s.requireAbsent(t, client.ObjectKey{Name: "main-rf3"}, &v1alpha1.ShardMap{})
	spec.Plan = v1alpha1.Plan{Version: 1, MinCopies: 2, FailureTimeout: *s.cluster.Spec.FailureTimeout, Shards: placement.Initial(spec.Members, 3, 256)}
	for _, shard := range spec.Plan.Shards {
		spec.Shards = append(spec.Shards, v1alpha1.Shard{Epoch: 4, Primary: shard.Homes[0], InSync: shard.Homes})
	}
	require.NoError(t, s.Create(ctx, resources.ShardMap(spec)))
	s.awaitCluster(t, v1alpha1.ConditionReady, "Serving")
	require.Empty(t, s.cluster.Status.Endpoints)

	volume := apitest.Volume("pvc-adopted", 400, 3)
	volume.Spec.BaseRevision, volume.Spec.Claim = 1002, v1alpha1.ClaimReference{Namespace: "shop", Name: "data", Block: true}
	require.NoError(t, s.Create(ctx, volume))
	s.Await(t, volume, func(c *assert.CollectT) { require.Equal(c, volume.Name, volume.Status.PersistentVolume) })
	pv := &corev1.PersistentVolume{}
	require.NoError(t, s.Get(ctx, client.ObjectKeyFromObject(volume), pv))
	require.Equal(t, []string{"Retain", "shop", "data", "", "pvc-adopted", "1Gi", "Block"}, []string{
		string(pv.Spec.PersistentVolumeReclaimPolicy), pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name, string(pv.Spec.ClaimRef.UID),
		pv.Spec.CSI.VolumeHandle, pv.Spec.Capacity.Storage().String(), string(*pv.Spec.VolumeMode),
	})
	s.requireAbsent(t, client.ObjectKey{Name: "silent"}, &corev1.PersistentVolume{})

	secret := s.secret(t)
	require.NoError(t, s.Change(ctx, s.cluster, func() { s.cluster.Spec.Adopt = uuid.NewString() }))
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "AdoptIgnored")
	require.Equal(t, secret, s.secret(t))
}
