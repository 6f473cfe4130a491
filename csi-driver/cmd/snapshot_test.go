package main

import (
	"context"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

// reportSnapshot waits for a snapshot at some cut, and gives it a Ready condition.
func (r rig) reportSnapshot(t *testing.T, name string, cut int32, reason string) *v1alpha1.Snapshot {
	t.Helper()
	snapshot := &v1alpha1.Snapshot{ObjectMeta: metav1.ObjectMeta{Name: name}}
	r.Await(t, snapshot, func(c *assert.CollectT) { assert.Equal(c, cut, snapshot.Spec.Origin.Cut) })
	snapshot.Status.Taken = reason != v1alpha1.ReasonLate
	v1alpha1.SetCondition(&snapshot.Status.Conditions, 1, v1alpha1.ConditionReady, snapshot.Status.Taken, reason, "")
	require.NoError(t, r.Status().Update(t.Context(), snapshot))
	return snapshot
}

func (r rig) snapshot(volume, name string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := r.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: volume})
		return err
	}
}

func (r rig) testSnapshots(t *testing.T) {
	r.makeVolume(t, "origin")
	ended := make(chan error, 1)
	go func() { ended <- r.snapshot("origin", "a")(t.Context()) }()

	// One that came late is deleted, and made again at the volume's next cut.
	late, origin := r.reportSnapshot(t, "a", 0, v1alpha1.ReasonLate), r.volume(t, "origin")
	r.Await(t, late, func(c *assert.CollectT) { assert.True(c, late.Spec.DeleteData) })
	origin.Status.NextCut = 7
	require.NoError(t, r.Status().Update(t.Context(), origin))
	require.NoError(t, r.Delete(t.Context(), late))

	// The volume is first written while that one is being taken.
	taken := &v1alpha1.Snapshot{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
	r.Await(t, taken, func(c *assert.CollectT) { assert.Equal(c, content.Blank, content.Of(taken.AsVolume())) })
	require.NoError(t, content.Advance(t.Context(), r, origin, content.Used))
	r.reportSnapshot(t, "a", 7, "Stored")
	require.NoError(t, <-ended)
	r.Await(t, taken, func(c *assert.CollectT) { assert.Equal(c, content.Used, content.Of(taken.AsVolume())) })
	require.NotEqual(t, late.Spec.ID, taken.Spec.ID)
	require.ErrorContains(t, r.Change(t.Context(), taken, func() { taken.Spec.Origin.Cut++ }), "only a snapshot's deleteData can change")

	request := createRequest("revived", 0, nil)
	request.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: "a"}}}
	r.during(t, "revived", 1, r.create(request))
	restored := r.volume(t, "revived")
	require.Equal(t, &v1alpha1.Origin{Kind: "Snapshot", Name: "a", VolumeID: origin.Spec.ID, Cut: 7}, restored.Spec.Origin)
	require.Equal(t, content.Used, content.Of(restored))
	waits(t, `"revived": still waiting for the storage nodes to take it`, r.publish("revived", "b"))
	csitest.Refused(t, r.create(createRequest("revived", 0, nil))(t.Context()), codes.AlreadyExists, `was made from Snapshot "a"`)

	go func() { ended <- r.snapshot("origin", "b")(t.Context()) }()
	r.reportSnapshot(t, "b", 8, "Stored")
	require.NoError(t, <-ended)
	var listed []string
	for page := (&csi.ListSnapshotsRequest{SourceVolumeId: "origin", MaxEntries: 1}); len(listed) == 0 || page.StartingToken != ""; {
		answer, err := r.ListSnapshots(t.Context(), page)
		require.NoError(t, err)
		require.Len(t, answer.GetEntries(), 1)
		listed, page.StartingToken = append(listed, answer.GetEntries()[0].GetSnapshot().GetSnapshotId()), answer.GetNextToken()
	}
	require.Equal(t, []string{"a", "b"}, listed)
}
