package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/go-logr/logr"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/capability"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/filesystem"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/internal/volumes"
	"orlop.io/orlop/csi-driver/nvme"
)

// NodeStageVolume connects a volume and, unless it is raw, mounts its filesystem.
func (s *Service) NodeStageVolume(ctx context.Context, request *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if err := cmp.Or(server.Require("volume id", request.GetVolumeId()), server.Require("staging path", request.GetStagingTargetPath())); err != nil {
		return nil, err
	}
	if err := capability.Check(request.GetVolumeCapability()); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if err := s.locked(ctx, request.GetVolumeId(), func(ctx context.Context) error { return s.stage(ctx, request) }); err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

func (s *Service) stage(ctx context.Context, request *csi.NodeStageVolumeRequest) error {
	if err := s.Initiator.Prepare(ctx); err != nil {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	// The Volume is read, not the publish context, which keeps the addresses of the day of attaching.
	volume, err := volumes.Get(ctx, s.API, request.GetVolumeId())
	if err != nil {
		return err
	}
	attachment, state := volumes.Attachment(volume, s.Name)
	if attachment == nil {
		return status.Error(codes.FailedPrecondition, "it is not attached to this node. `kubectl get volumeattachments` shows where it is")
	}
	if attachment.Protection() != v1alpha1.ProtectionNone {
		if err := s.keepTicket(volume.Name, request.GetPublishContext()[volumes.ContextTicket]); err != nil {
			return err
		}
	}
	raw := request.GetVolumeCapability().GetBlock() != nil
	if raw {
		if err := content.Advance(ctx, s.API, volume, content.Used); err != nil {
			return err
		}
	}
	device, err := s.connect(ctx, volume, attachment, state.Paths)
	if err == nil && raw && attachment.ReadOnly {
		return s.Initiator.Protect(device)
	}
	if err != nil || raw {
		return err
	}
	cut, err := s.whileServed(ctx, volume.Name, func() error {
		if capability.ReadOnlyMany(request.GetVolumeCapability()) {
			return s.mountForReaders(ctx, volume, attachment, device, request)
		}
		return s.mount(ctx, volume, device, request.GetStagingTargetPath(), request.GetVolumeCapability())
	})
	if cut {
		return errUnserved
	}
	if status.Code(err) == codes.FailedPrecondition {
		// Kubelet sends no unstage after a refusal.
		if failure := s.release(volume.Name); failure != nil {
			return errors.Join(err, failure)
		}
	}
	return err
}

func (s *Service) mount(ctx context.Context, volume *v1alpha1.Volume, device nvme.Device, path string, wanted *csi.VolumeCapability) error {
	fsType := filesystem.Type(wanted.GetMount().GetFsType())
	options := slices.Clone(wanted.GetMount().GetMountFlags())
	if capability.ReadOnly(wanted) {
		options = append(options, "ro")
	}
	readOnly := slices.Contains(options, "ro")

	mounted, err := s.Mounts.At(path)
	switch {
	case err != nil:
		return err
	case mounted == nil:
	case mounted.Device != device.Number:
		// This is the dead filesystem of an earlier attachment.
		if err := s.Mounts.Unmount(path); err != nil {
			return err
		}
	case fsType != "" && string(fsType) != mounted.Type:
		return status.Errorf(codes.AlreadyExists, "it is staged as %s, not %s", mounted.Type, fsType)
	default:
		// The plugin may have stopped between the mount and the growth.
		if !mounted.ReadOnly && !readOnly {
			tryGrow(ctx, filesystem.Type(mounted.Type), device, path)
		}
		return nil
	}

	chosen, err := s.prepareFilesystem(ctx, volume, device.Path, fsType)
	if err != nil {
		return err
	}
	// A new filesystem is sound and fills its device.
	maintain := !chosen.format && !readOnly
	if maintain {
		if err := chosen.fsType.Repair(ctx, device.Path); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	if err := s.Mounts.Mount(device.Path, path, string(chosen.fsType), append(options, chosen.fsType.MountOptions()...)); err != nil {
		return fmt.Errorf("check the PersistentVolume's mountOptions and the node's kernel log: %w", err)
	}
	if maintain {
		tryGrow(ctx, chosen.fsType, device, path)
	}
	return nil
}

// tryGrow only logs a failure, so that the pod gets its data either way. Growing can fail on a full pool,
// and XFS on some kernels fails when there is too little to add.
func tryGrow(ctx context.Context, fsType filesystem.Type, device nvme.Device, path string) {
	if err := fsType.Grow(ctx, device.Path, path); err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "The filesystem keeps its size")
	}
}
