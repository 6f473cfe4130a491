package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/csi-driver/internal/capability"
	"orlop.io/orlop/csi-driver/internal/mounts"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/internal/volumes"
	"orlop.io/orlop/csi-driver/nvme"
)

// NodePublishVolume binds a staged filesystem, or a raw volume's device, to a pod's path.
func (s *Service) NodePublishVolume(ctx context.Context, request *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := cmp.Or(server.Require("volume id", request.GetVolumeId()), server.Require("target path", request.GetTargetPath())); err != nil {
		return nil, err
	}
	if err := capability.Check(request.GetVolumeCapability()); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if request.GetStagingTargetPath() == "" {
		return nil, status.Error(codes.FailedPrecondition, "the request has no staging path")
	}
	if err := s.locked(ctx, request.GetVolumeId(), func(ctx context.Context) error { return s.publish(ctx, request) }); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

func (s *Service) publish(ctx context.Context, request *csi.NodePublishVolumeRequest) error {
	if err := s.remountIfShutDown(ctx, request); err != nil {
		return err
	}
	source, staged, err := s.staged(request)
	if err != nil {
		return err
	}
	target := request.GetTargetPath()
	readOnly := staged.ReadOnly || request.GetReadonly() || capability.ReadOnly(request.GetVolumeCapability())
	switch bound, err := s.Mounts.At(target); {
	case err != nil:
		return err
	case bound == nil:
	case bound.Device != staged.Device:
		// This is the dead device of an earlier attachment.
		if err := s.Mounts.Unmount(target); err != nil {
			return err
		}
	case readOnly && !bound.ReadOnly:
		// A bind is writable at first, and the plugin may have stopped before its second step.
		return s.Mounts.MakeReadOnly(target)
	case bound.ReadOnly != readOnly:
		return status.Errorf(codes.AlreadyExists, "it is published at %s with readOnly %t. Delete the pod and create it again", target, bound.ReadOnly)
	default:
		return nil
	}
	if request.GetVolumeCapability().GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER {
		if other, err := s.Mounts.Elsewhere(staged.Device, request.GetStagingTargetPath()); err != nil {
			return err
		} else if other != "" {
			return status.Errorf(codes.FailedPrecondition, "it is ReadWriteOncePod, and is in use at %s. Stop that pod first", other)
		}
	}

	if request.GetVolumeCapability().GetBlock() != nil {
		err = touch(target)
	} else {
		err = os.MkdirAll(target, 0o750)
	}
	if err != nil {
		return err
	}
	options := []string{"bind"}
	if readOnly {
		options = append(options, "ro")
	}
	return s.Mounts.Mount(source, target, "", options)
}

// staged finds what to bind. A staging folder with nothing mounted is on the node's own disk, and
// must never reach a pod.
func (s *Service) staged(request *csi.NodePublishVolumeRequest) (string, *mounts.Mount, error) {
	subsystem := request.GetPublishContext()[volumes.ContextNQN]
	devices := slices.DeleteFunc(s.devicesOf(request.GetVolumeId()), func(d nvme.Device) bool { return subsystem != "" && d.Subsystem != subsystem })
	if len(devices) == 1 {
		if request.GetVolumeCapability().GetBlock() != nil {
			return devices[0].Path, &mounts.Mount{Device: devices[0].Number}, nil
		}
		mounted, err := s.Mounts.At(request.GetStagingTargetPath())
		if err != nil || mounted != nil && mounted.Device == devices[0].Number {
			return request.GetStagingTargetPath(), mounted, err
		}
	}
	return "", nil, status.Errorf(codes.FailedPrecondition,
		"it is not staged at %s. Stop every pod that uses it on this node, and kubelet stages it afresh for the next", request.GetStagingTargetPath())
}

func touch(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// NodeUnpublishVolume removes a pod's path.
func (s *Service) NodeUnpublishVolume(ctx context.Context, request *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	target := request.GetTargetPath()
	if err := cmp.Or(server.Require("volume id", request.GetVolumeId()), server.Require("target path", target)); err != nil {
		return nil, err
	}
	err := s.locked(ctx, request.GetVolumeId(), func(context.Context) error {
		if err := s.Mounts.Unmount(target); err != nil {
			return err
		}
		// Never recursive: whatever is in there is someone's data.
		if err := os.Remove(target); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}
