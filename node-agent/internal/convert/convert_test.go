package convert

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func TestTheEngineIsToldWhichAttachmentsAreShared(t *testing.T) {
	volume := &v1alpha1.Volume{Spec: v1alpha1.VolumeSpec{Attachments: []v1alpha1.Attachment{{Shared: true}, {}}}}
	attachments := EngineVolume(volume).GetAttachments()
	require.True(t, attachments[0].GetShared())
	require.False(t, attachments[1].GetShared())
}
