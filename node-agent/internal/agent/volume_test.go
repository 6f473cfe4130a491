package agent

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	eventsv1 "k8s.io/api/events/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/convert"
)

func (s *suite) awaitReport(t *testing.T, want v1alpha1.VolumeReport) {
	t.Helper()
	s.Await(t, s.node, func(c *assert.CollectT) { require.Contains(c, s.node.Status.Volumes, want) })
}

func (s *suite) awaitFollowed(t *testing.T, v *v1alpha1.Volume) {
	t.Helper()
	s.awaitReport(t, v1alpha1.VolumeReport{ID: v.Spec.ID, Generation: v.Generation, Fenced: v.Generation, Purged: v.Spec.DeleteData})
}

func (s *suite) held(id uint64) (volume *enginepb.Volume) {
	s.engine.With(func() { volume = s.engine.Volumes[id] })
	return volume
}

func (s *suite) testVolumeLife(t *testing.T) {
	ctx, volume := t.Context(), apitest.Volume("life", 300, 1)
	volume.Spec.Compression, volume.Spec.Claim = v1alpha1.CompressionDense, v1alpha1.ClaimReference{Namespace: "db", Name: "data"}
	require.NoError(t, s.Create(ctx, volume))
	require.NoError(t, s.Change(ctx, volume, func() { apitest.Attach(volume, "host", true, "n", "m") }))
	s.awaitFollowed(t, volume)
	attachment := volume.Spec.Attachments[0]
	require.True(t, proto.Equal(&enginepb.Volume{
		Id: 300, Revision: 2, Name: "life", Uuid: volume.Spec.UUID, SizeBytes: 1 << 30, SectorSize: 512, Map: 1,
		Compression: enginepb.Compression_COMPRESSION_DENSE, ClaimNamespace: "db", ClaimName: "data", AttachEpoch: 1,
		Attachments: []*enginepb.Attachment{{Epoch: 1, Nqn: attachment.NQN, HostNqn: attachment.HostNQN, Gateways: []string{"n", "m"}, AnyPath: true}},
	}, s.held(300)), "%v", s.held(300))

	// Objects arrive in order, so once the last has been followed, the others were passed over.
	twin, foreign := apitest.Volume("twin", 300, 1), apitest.Volume("foreign", 301, 1)
	twin.Spec.DeleteData, foreign.Spec.Cluster = true, "other"
	require.NoError(t, s.Create(ctx, twin))
	require.NoError(t, s.Create(ctx, foreign))
	require.NoError(t, s.Change(ctx, volume, func() { volume.Spec.Attachments = nil }))
	s.awaitFollowed(t, volume)
	require.False(t, s.held(300).GetDeleted(), "a second object with its id freed the volume")
	require.Nil(t, s.held(301))
	require.NoError(t, s.Delete(ctx, twin))

	require.NoError(t, s.Change(ctx, volume, func() { volume.Spec.DeleteData = true }))
	s.awaitFollowed(t, volume)
	require.NoError(t, s.Delete(ctx, volume))
}

func (s *suite) testForgottenTombstone(t *testing.T) {
	ctx, volume := t.Context(), apitest.Volume("forgotten", 305, 1)
	volume.Spec.DeleteData = true
	require.NoError(t, s.Create(ctx, volume))
	s.awaitFollowed(t, volume)
	s.engine.With(func() {
		delete(s.engine.Volumes, 305)
		s.engine.Status.Volumes = slices.DeleteFunc(s.engine.Status.Volumes, func(v *enginepb.VolumeStatus) bool { return v.GetId() == 305 })
	})
	require.Never(t, func() bool { return s.held(305) != nil }, resendInterval+idleInterval, idleInterval/10, "the delete was sent again")
	s.awaitReport(t, v1alpha1.VolumeReport{ID: volume.Spec.ID, Purged: true})

	// An older image of the drives has the volume again.
	s.engine.With(func() {
		s.engine.Status.Volumes = append(s.engine.Status.Volumes, &enginepb.VolumeStatus{Id: 305, Revision: 1})
	})
	s.awaitFollowed(t, volume)
	apitest.Eventually(t, func(c *assert.CollectT) { require.True(c, s.held(305).GetDeleted()) })
	require.NoError(t, s.Delete(ctx, volume))
}

func (s *suite) testOrphan(t *testing.T) {
	ctx, volume := t.Context(), apitest.Volume("orphan", 310, 1)
	require.NoError(t, s.Create(ctx, volume))
	require.NoError(t, s.Change(ctx, volume, func() { apitest.Attach(volume, "host", false, "n") }))
	s.awaitFollowed(t, volume)
	require.NoError(t, s.Delete(ctx, volume))
	s.Await(t, s.node, func(c *assert.CollectT) {
		require.Equal(c, []v1alpha1.ID{volume.Spec.ID}, s.node.Status.OrphanedVolumes)
	})
	require.False(t, s.held(310).GetDeleted())
	require.Len(t, s.held(310).GetAttachments(), 1)

	order := apitest.Volume("order", 310, 1)
	order.Spec.UUID, order.Spec.DeleteData = volume.Spec.UUID, true
	require.NoError(t, s.Create(ctx, order))
	s.awaitFollowed(t, order)
	require.Empty(t, s.node.Status.OrphanedVolumes)
}

func (s *suite) testRefusedVolume(t *testing.T) {
	bad, good := apitest.Volume("bad", 320, 1), apitest.Volume("good", 321, 1)
	// While the engine is held, the two gather into one request.
	s.engine.With(func() {
		s.engine.RefusedName = "bad"
		require.NoError(t, s.Create(t.Context(), bad))
		require.NoError(t, s.Create(t.Context(), good))
	})
	s.awaitFollowed(t, good)
	s.awaitReport(t, v1alpha1.VolumeReport{ID: bad.Spec.ID, Error: "there are too many volumes"})

	s.engine.With(func() { s.engine.RefusedName = "" })
	s.awaitFollowed(t, bad)
}

func (s *suite) testFullPool(t *testing.T) {
	s.engine.With(func() {
		s.engine.Status.Pool = &enginepb.PoolStatus{Full: true}
		convert.VolumesByID(s.engine.Status)[v1alpha1.NewID(321)].RefusedWrites = 17
	})
	s.Await(t, s.node, func(c *assert.CollectT) { require.True(c, s.node.Status.Pool.Full) })
	apitest.Eventually(t, func(c *assert.CollectT) {
		var events eventsv1.EventList
		require.NoError(c, s.List(t.Context(), &events, client.MatchingFields{"reason": "PoolFull"}))
		require.Len(c, events.Items, 1)
		require.Contains(c, events.Items[0].Note, `Volume "good": 17 writes through node "n" failed because the pool is full`)
	})
}
