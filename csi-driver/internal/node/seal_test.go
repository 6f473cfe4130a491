package node

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/csi-driver/internal/content"
)

func (r *rig) testReadOnlyMany() {
	reader := &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: "ext4"}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY},
	}
	var protected []bool
	r.kernel.duringMount = func() { protected = append(protected, r.kernel.protected) }
	require.NoError(r, r.stage(reader))
	require.Equal(r, []bool{false, true}, protected, "one mount replays the journal")
	require.True(r, r.kernel.table[r.staging].ReadOnly)
	require.NoError(r, r.cluster.Get(r.Context(), client.ObjectKeyFromObject(r.volume), r.volume))
	require.True(r, content.IsSealed(r.volume))

	require.NoError(r, r.unstage())
	protected, r.kernel.protected = nil, false
	require.NoError(r, r.stage(reader))
	require.Equal(r, []bool{true}, protected, "other nodes may be reading by now")
}
