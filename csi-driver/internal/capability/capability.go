// Package capability decides which ways of using a volume Orlop supports.
package capability

import (
	"errors"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"orlop.io/orlop/csi-driver/internal/filesystem"
)

// Check says why a capability is not supported.
func Check(capability *csi.VolumeCapability) error {
	if capability.GetBlock() == nil && capability.GetMount() == nil {
		return errors.New("the request has no volume capability that says block or mount")
	}
	switch mode := capability.GetAccessMode().GetMode(); mode {
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
		csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER,
		csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
	case csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
		if capability.GetMount() != nil {
			return errors.New("ReadWriteMany needs volumeMode Block, because ext4 and XFS are destroyed when two nodes mount them. Use ReadWriteOnce for a filesystem")
		}
	default:
		return fmt.Errorf("access mode %s is not supported. Use ReadWriteOnce, ReadWriteOncePod or ReadOnlyMany, or ReadWriteMany with volumeMode Block", mode)
	}
	if name := capability.GetMount().GetFsType(); name != "" && !filesystem.Type(name).Supported() {
		return fmt.Errorf("filesystem %q is not supported. Set csi.storage.k8s.io/fstype to ext4 or xfs", name)
	}
	return nil
}

// CheckAll says why one of the capabilities is not supported.
func CheckAll(capabilities []*csi.VolumeCapability) error {
	for _, capability := range capabilities {
		if err := Check(capability); err != nil {
			return err
		}
	}
	return nil
}

// ReadOnly says whether the capability forbids writes.
func ReadOnly(capability *csi.VolumeCapability) bool {
	return capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY || ReadOnlyMany(capability)
}

// ReadOnlyMany says whether several nodes read the volume, and none writes.
func ReadOnlyMany(capability *csi.VolumeCapability) bool {
	return capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}

// Shared says whether the capability lets several nodes use the volume at once.
func Shared(capability *csi.VolumeCapability) bool {
	return capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER || ReadOnlyMany(capability)
}
