package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/enginetest"
)

func TestAPurgeIsRememberedOnlyWhileItHolds(t *testing.T) {
	id := v1alpha1.NewID(300)
	deleted := func(uuid string) []*v1alpha1.Volume {
		return []*v1alpha1.Volume{{Spec: v1alpha1.VolumeSpec{ID: id, UUID: uuid, DeleteData: true}}}
	}
	listing := func(volumes ...*enginepb.VolumeStatus) *enginepb.Status {
		return &enginepb.Status{Store: enginetest.Store, Volumes: volumes}
	}
	volumes := deleted("a")
	purged := purges{}.after(listing(&enginepb.VolumeStatus{Id: 300, Purged: true}), volumes)
	require.True(t, purged.after(listing(), volumes).has(id, nil))
	require.Empty(t, purged.after(listing(&enginepb.VolumeStatus{Id: 300}), volumes).uuids, "the engine has it again")
	require.Empty(t, purged.after(&enginepb.Status{Store: enginetest.OtherStore}, volumes).uuids, "another store")
	require.Empty(t, purged.after(listing(), deleted("b")).uuids, "another volume")
	require.Empty(t, purged.after(listing(), nil).uuids, "no object")
}
