// Package csitest holds what the CSI driver's tests share.
package csitest

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Block is the capability of a raw ReadWriteOnce claim.
func Block() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
	}
}

// Mount is the capability of a ReadWriteOnce claim with a filesystem.
func Mount(fsType string, options ...string) *csi.VolumeCapability {
	capability := Block()
	capability.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType, MountFlags: options}}
	return capability
}

// Refused checks a call's code, and that its message holds the phrase.
func Refused(t *testing.T, err error, code codes.Code, phrase string) {
	t.Helper()
	require.ErrorContains(t, err, phrase)
	require.Equal(t, code, status.Code(err), err)
}
