package controller

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

func (s *suite) testRestoredGateways(t *testing.T) {
	volume := apitest.Volume("restored", 8192, 3)
	apitest.Attach(volume, "host", false, "a", "b", "c")
	require.NoError(t, s.Create(t.Context(), volume))
	holds := func(revision uint64, newer ...v1alpha1.NewerGateways) {
		s.report(t, "a", v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) {
			status.Volumes, status.NewerGateways = []v1alpha1.VolumeReport{{ID: volume.Spec.ID, Generation: volume.GenerationAt(revision)}}, newer
		})
	}
	awaitReady := func(reason string) {
		s.Await(t, volume, func(c *assert.CollectT) {
			apitest.HasCondition(c, volume.Status.Conditions, v1alpha1.ConditionReady, reason)
		})
	}
	holds(5)
	awaitReady(v1alpha1.ReasonOlderThanData)

	gateways := []string{"-", "b", "c", "a"}
	holds(5, v1alpha1.NewerGateways{ID: volume.Spec.ID, Generation: 1, Revision: 5, Attachments: []v1alpha1.AttachmentGateways{{Gateways: gateways}}})
	s.Await(t, volume, func(c *assert.CollectT) { require.Equal(c, gateways, volume.Spec.Attachments[0].Gateways) })
	require.EqualValues(t, 5, volume.Revision())
	holds(5)
	awaitReady("Stored")

	require.ErrorContains(t, s.Change(t.Context(), volume, func() { volume.Spec.SkippedRevisions = 0 }), "cannot fall")
	require.NoError(t, s.Delete(t.Context(), volume))
	s.report(t, "a", v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) { status.Volumes = nil })
}
