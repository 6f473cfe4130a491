package controller

import (
	"context"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// oneVolume is an API that holds nothing else.
type oneVolume struct {
	client.Client
	volume v1alpha1.Volume
}

func (a *oneVolume) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	a.volume.DeepCopyInto(object.(*v1alpha1.Volume))
	return nil
}

func (a *oneVolume) Update(_ context.Context, object client.Object, _ ...client.UpdateOption) error {
	object.(*v1alpha1.Volume).DeepCopyInto(&a.volume)
	a.volume.Generation++
	return nil
}

func TestAVolumeOlderThanItsDataIsNotDetached(t *testing.T) {
	for _, host := range []string{"a", "unlisted"} {
		api := &oneVolume{}
		api.volume.Generation, api.volume.Status.FencedGeneration = 2, 2
		api.volume.Spec.AttachEpoch, api.volume.Spec.Attachments = 1, []v1alpha1.Attachment{{Host: "a", Epoch: 1}}
		v1alpha1.SetCondition(&api.volume.Status.Conditions, 2, v1alpha1.ConditionReady, false, v1alpha1.ReasonOlderThanData, "Adopt it.")

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		_, err := (&Service{API: api}).ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: "v", NodeId: host})
		cancel()
		require.EqualValues(t, 2, api.volume.Generation)
		require.Equal(t, codes.FailedPrecondition, status.Code(err))
		require.ErrorContains(t, err, "Adopt it.")
	}
}
