package agent

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/enginetest"
	"orlop.io/orlop/node-agent/internal/statedir"
)

func (s *suite) testAdoption(t *testing.T) {
	ctx, volume := t.Context(), apitest.Volume("kept", 330, 1)
	volume.Spec.Compression, volume.Spec.SectorSize, volume.Spec.Claim = v1alpha1.CompressionDense, 4096, v1alpha1.ClaimReference{Namespace: "db", Name: "data", Block: true}
	require.NoError(t, s.Create(ctx, volume))
	require.NoError(t, s.Change(ctx, volume, func() { apitest.Attach(volume, "host", false, "n") }))
	s.awaitFollowed(t, volume)
	before, lost := s.held(330), s.shardMap(t)

	s.engine.With(func() { s.engine.Status.Peers = []*enginepb.PeerStatus{{Store: enginetest.OtherStore}} })
	s.object(enginepb.Verdict_VERDICT_WAIT, enginetest.OtherStore)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: v1alpha1.SecretName("main")}}
	for _, object := range []client.Object{s.cluster, secret, lost, s.node} {
		require.NoError(t, s.Delete(ctx, object))
	}
	require.NoError(t, s.DeleteAllOf(ctx, &v1alpha1.Volume{}))
	s.cluster = &v1alpha1.StorageCluster{ObjectMeta: metav1.ObjectMeta{Name: "main"}, Spec: s.cluster.Spec}
	s.cluster.Spec.Adopt = clusterID
	s.createCluster(t, "the key that the operator made anew")
	// The garbage collector's job, in case the agent made it again for the old owner.
	require.NoError(t, client.IgnoreNotFound(s.Delete(ctx, s.node)))

	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonEngineFailed, "the key from before the adoption")
	s.testEngineRestart(t)

	// The other node has a new address, and the two link once the engine knows it.
	s.cluster.Status.Endpoints = []v1alpha1.MemberEndpoint{{
		Member: v1alpha1.Member{Store: v1alpha1.NewID(enginetest.OtherStore), Node: "has-no-endpoint"}, Endpoint: v1alpha1.Endpoint{Address: "127.0.0.9", PeerPort: 9},
	}}
	require.NoError(t, s.Status().Update(ctx, s.cluster))
	apitest.Eventually(t, func(c *assert.CollectT) {
		s.engine.With(func() {
			require.True(c, slices.ContainsFunc(s.engine.Peers, func(p *enginepb.Peer) bool { return p.GetAddress() == "127.0.0.9:9" }))
			s.engine.Status.Peers[0].Linked = true
		})
	})
	s.allow()

	var volumes v1alpha1.VolumeList
	apitest.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, s.List(ctx, &volumes))
		require.Len(c, volumes.Items, 3, "bad, good and kept, but none that was deleted")
	})
	require.Equal(t, lost.Spec, s.shardMap(t).Spec)
	s.awaitFollowed(t, &volumes.Items[2])
	after := proto.CloneOf(s.held(330))
	require.Empty(t, after.GetAttachments(), "the old host is fenced")
	require.Greater(t, after.GetAttachEpoch(), before.GetAttachEpoch())
	after.Revision, after.AttachEpoch, after.Attachments = before.GetRevision(), before.GetAttachEpoch(), before.GetAttachments()
	require.True(t, proto.Equal(before, after), "%v", after)
}

// A node that was away for an adoption finds only another key in the Secret.
func (s *suite) testMissedAdoption(t *testing.T) {
	s.key = "the key of an adoption that it missed"
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: v1alpha1.SecretName("main")}}
	require.NoError(t, s.Change(t.Context(), secret, func() { secret.Data[v1alpha1.SecretKeyField] = []byte(s.key) }))
	s.testEngineRestart(t)
	apitest.Eventually(t, func(c *assert.CollectT) {
		last, err := statedir.LoadLastOpen(s.cfg.StateDir)
		require.NoError(c, err)
		require.Equal(c, s.key, last.Key)
	})
}
