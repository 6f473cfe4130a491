package node

import (
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/nvme"
)

// mountForReaders has the first reader mount a filesystem for writing once, since a snapshot of one in use
// has its latest changes only in its journal. From then on the device takes no writes.
func (s *Service) mountForReaders(ctx context.Context, volume *v1alpha1.Volume, attachment *v1alpha1.Attachment, device nvme.Device, request *csi.NodeStageVolumeRequest) error {
	path, reader := request.GetStagingTargetPath(), request.GetVolumeCapability()
	mountProtected := func() error {
		if err := s.Initiator.Protect(device); err != nil {
			return err
		}
		return s.mount(ctx, volume, device, path, reader)
	}
	if attachment.ReadOnly || content.IsSealed(volume) {
		return mountProtected()
	}
	writer := &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: reader.GetMount().GetFsType()}}}
	for _, step := range []func() error{
		func() error { return s.mount(ctx, volume, device, path, writer) },
		func() error { return s.unmount(ctx, path) },
		// This fails unless the journal is clean.
		mountProtected,
		func() error { return content.Seal(ctx, s.API, volume) },
	} {
		if err := step(); err != nil {
			// With this code the device is disconnected, so the next try can write again.
			return status.Error(codes.FailedPrecondition, errors.Join(err, s.Mounts.Unmount(path)).Error())
		}
	}
	return nil
}
