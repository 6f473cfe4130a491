package controller

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// follow has nodes report that they have followed the volume's latest generation.
func (s *suite) follow(t *testing.T, volume *v1alpha1.Volume, nodes ...string) {
	for _, node := range nodes {
		s.report(t, node, v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) {
			status.Volumes = []v1alpha1.VolumeReport{{
				ID: volume.Spec.ID, Generation: volume.Generation, Fenced: volume.Generation, Purged: volume.Spec.DeleteData,
			}}
		})
	}
}

func (s *suite) awaitVolume(t *testing.T, volume *v1alpha1.Volume, reason string, phrases ...string) {
	t.Helper()
	s.Await(t, volume, func(c *assert.CollectT) {
		require.Equal(c, volume.Generation, volume.Status.ObservedGeneration)
		apitest.HasCondition(c, volume.Status.Conditions, v1alpha1.ConditionReady, reason, phrases...)
	})
}

func (s *suite) testVolumeLife(t *testing.T) {
	ctx, volume := t.Context(), apitest.Volume("life", 300, 3)
	require.NoError(t, s.Create(ctx, volume))
	s.awaitVolume(t, volume, "Pending")
	s.follow(t, volume, "c")
	s.awaitVolume(t, volume, "Stored")

	twin := apitest.Volume("a-twin", 300, 3)
	require.NoError(t, s.Create(ctx, twin))
	s.awaitVolume(t, twin, "DuplicateID", `Volume "life"`)
	require.NoError(t, s.Delete(ctx, twin))

	require.NoError(t, s.Change(ctx, volume, func() { apitest.Attach(volume, "b", false, "b", "a", "c") }))
	s.follow(t, volume, "a", "b", "c")
	s.Await(t, volume, func(c *assert.CollectT) {
		require.EqualValues(c, 2, volume.Status.FencedGeneration)
		require.Equal(c, []v1alpha1.AttachmentStatus{{Epoch: 1, Host: "b", Protection: v1alpha1.ProtectionNone, Ready: true, Paths: []v1alpha1.Path{
			{Node: "b", Address: "127.0.0.1", Port: 4098, Exported: true}, {Node: "a", Address: "127.0.0.1", Port: 4097, Exported: true},
			{Node: "c", Address: "127.0.0.1", Port: 4099, Exported: true},
		}}}, volume.Status.Attachments)
	})

	require.NoError(t, s.Change(ctx, volume, func() { volume.Spec.Attachments = nil }))
	s.follow(t, volume, "a", "b")
	s.awaitVolume(t, volume, "Stored")
	require.EqualValues(t, 2, volume.Status.FencedGeneration)
	s.follow(t, volume, "c")
	s.Await(t, volume, func(c *assert.CollectT) { require.EqualValues(c, 3, volume.Status.FencedGeneration) })

	require.NoError(t, s.Change(ctx, volume, func() { volume.Spec.DeleteData = true }))
	s.follow(t, volume, "a", "c")
	s.awaitVolume(t, volume, "Deleting", `node ["b"]`)
	s.follow(t, volume, "b")
	apitest.Eventually(t, func(c *assert.CollectT) {
		require.True(c, apierrors.IsNotFound(s.Get(ctx, client.ObjectKeyFromObject(volume), volume)))
	})
}

// Nothing says that a and c are down, and nothing more is written: only the operator's timer can end the wait.
func (s *suite) testSilentGateway(t *testing.T) {
	volume := apitest.Volume("silent", 301, 3)
	apitest.Attach(volume, "test", true, "a", "b", "c")
	require.NoError(t, s.Create(t.Context(), volume))
	s.follow(t, volume, "b")
	s.Await(t, volume, func(c *assert.CollectT) {
		require.Len(c, volume.Status.Attachments, 1)
		require.True(c, volume.Status.Attachments[0].Ready)
	})
	require.Len(t, volume.Status.Attachments[0].Paths, 3)
	require.False(t, volume.Status.Attachments[0].Paths[0].Exported)
}
