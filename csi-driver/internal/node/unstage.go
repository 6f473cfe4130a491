package node

import (
	"cmp"
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/go-logr/logr"

	"orlop.io/orlop/csi-driver/internal/server"
)

// NodeUnstageVolume unmounts and disconnects a volume. It needs neither the API nor the gateways.
func (s *Service) NodeUnstageVolume(ctx context.Context, request *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	volume, path := request.GetVolumeId(), request.GetStagingTargetPath()
	if err := cmp.Or(server.Require("volume id", volume), server.Require("staging path", path)); err != nil {
		return nil, err
	}
	if err := s.locked(ctx, volume, func(ctx context.Context) error { return s.unstage(ctx, volume, path) }); err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, nil
}

func (s *Service) unstage(ctx context.Context, volume, path string) error {
	s.stopTrim(volume)
	if _, err := s.whileServed(ctx, volume, func() error { return s.unmount(ctx, path) }); err != nil {
		return err
	}
	if err := s.release(volume); err != nil {
		return err
	}
	return s.dropTicket(volume)
}

func (s *Service) unmount(ctx context.Context, path string) error {
	mounted, err := s.Mounts.At(path)
	if err != nil || mounted == nil {
		return err
	}
	// Unmounting alone writes nothing out while another mount namespace still holds the filesystem.
	if err := s.Mounts.Sync(path); err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "The filesystem is unmounted although it did not sync")
	}
	return s.Mounts.Unmount(path)
}
