package node

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/csitest"
	"orlop.io/orlop/csi-driver/internal/filesystem"
)

func TestDecide(t *testing.T) {
	const format, mount, refuse = "format", "mount", "refuse"
	for found, expected := range map[filesystem.Found][3]string{
		// When the record is blank, formatting and used.
		{Zeros: true}:                        {format, format, refuse},
		{}:                                   {refuse, format, refuse},
		{Signature: "xfs", Unfinished: true}: {refuse, format, refuse},
		{Signature: "xfs"}:                   {mount, mount, mount},
		{Signature: "ext4"}:                  {refuse, refuse, refuse},
		{Signature: "crypto_LUKS"}:           {refuse, refuse, refuse},
		{Signature: "gpt"}:                   {refuse, refuse, refuse},
	} {
		for i, record := range []content.State{content.Blank, content.Formatting, content.Used} {
			chosen, err := decide(record, found, filesystem.XFS)
			if expected[i] == refuse {
				require.Error(t, err, "%s, %+v", record, found)
			} else {
				require.Equal(t, plan{fsType: filesystem.XFS, format: expected[i] == format}, chosen, "%s, %+v", record, found)
			}
		}
	}
	chosen, err := decide(content.Used, filesystem.Found{Signature: "xfs"}, "")
	require.NoError(t, err)
	require.Equal(t, plan{fsType: filesystem.XFS}, chosen)
}

func (r *rig) testResumedFormat() {
	tools := r.TempDir()
	cutShort := "#!/bin/sh\nfor device; do :; done\necho debris 1<>\"$device\"\nexit 1\n"
	require.NoError(r, os.WriteFile(filepath.Join(tools, "mkfs.ext4"), []byte(cutShort), 0o700))
	r.Setenv("PATH", tools+":"+os.Getenv("PATH"))
	csitest.Refused(r.T, r.stage(csitest.Mount("")), codes.Unavailable, "mkfs.ext4")
	require.Equal(r, content.Formatting, r.recorded())
	require.Equal(r, "debris", string(r.read()[:6]))
	require.Empty(r, r.kernel.table)

	require.NoError(r, os.RemoveAll(tools))
	require.NoError(r, r.stage(csitest.Mount("")))
	require.Equal(r, content.Used, r.recorded())
	require.ErrorContains(r, content.Advance(r.Context(), r.service.API, r.volume, content.Formatting), "cannot become", "a stale reader")
}

func (r *rig) testRestoredEtcd() {
	require.NoError(r, r.stage(csitest.Mount("")))
	first := r.ext4UUID()
	for _, stale := range []content.State{content.Blank, content.Formatting} {
		require.NoError(r, r.unstage())
		r.record(stale)
		require.NoError(r, r.stage(csitest.Mount("")))
		require.Equal(r, first, r.ext4UUID())
		require.Equal(r, content.Used, r.recorded())
	}
}

func (r *rig) testDamaged() {
	require.NoError(r, r.stage(csitest.Mount("")))
	require.NoError(r, r.unstage())
	csitest.Refused(r.T, r.stage(csitest.Mount("xfs")), codes.FailedPrecondition, "it holds ext4, but xfs is asked for")

	r.write(0, make([]byte, 1<<20))
	before := r.digest()
	for _, record := range []content.State{content.Used, "", "Blank "} {
		r.record(record)
		csitest.Refused(r.T, r.stage(csitest.Mount("")), codes.FailedPrecondition, `Volume "damaged" on node "n1": it may hold data`)
	}
	require.Equal(r, before, r.digest())
	require.Empty(r, r.kernel.Controllers())
}

func (r *rig) testUnreadable() {
	r.kernel.device.Path = r.TempDir()
	csitest.Refused(r.T, r.stage(csitest.Mount("")), codes.Unavailable, "cannot read the device")
	require.Equal(r, content.Blank, r.recorded())
}

func (r *rig) testGrown() {
	full := r.volume.Spec.SizeBytes
	require.NoError(r, os.Truncate(r.kernel.device.Path, full/2))
	require.NoError(r, filesystem.Ext4.Format(r.Context(), r.kernel.device.Path, full/2, true))
	require.NoError(r, os.Truncate(r.kernel.device.Path, full))
	r.kernel.device.Size, r.kernel.grown = full/2, full/2
	csitest.Refused(r.T, r.stage(csitest.Mount("")), codes.Unavailable, "the kernel sees 16777216 of its 33554432 bytes")

	r.kernel.grown = full
	require.NoError(r, r.stage(csitest.Mount("")))
	blocks := binary.LittleEndian.Uint32(r.read()[1024+4:])
	require.EqualValues(r, full/4096, blocks)
}
