package node

import (
	"encoding/binary"
	"os"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/csi-driver/internal/csitest"
	"orlop.io/orlop/csi-driver/internal/filesystem"
)

// The plugin stopped after the mount, before it grew the filesystem.
func (r *rig) testResumedGrowth() {
	use, full := csitest.Mount(""), r.volume.Spec.SizeBytes
	require.NoError(r, r.stage(use))
	require.NoError(r, os.Truncate(r.kernel.device.Path, 0))
	require.NoError(r, os.Truncate(r.kernel.device.Path, full/2))
	require.NoError(r, filesystem.Ext4.Format(r.Context(), r.kernel.device.Path, full/2, true))
	require.NoError(r, os.Truncate(r.kernel.device.Path, full))

	for _, readOnly := range []bool{true, false} {
		mounted := r.kernel.table[r.staging]
		mounted.ReadOnly = readOnly
		r.kernel.table[r.staging] = mounted
		require.NoError(r, r.stage(use))
		blocks := binary.LittleEndian.Uint32(r.read()[1024+4:])
		require.Equal(r, !readOnly, int64(blocks) == full/4096)
	}
}
