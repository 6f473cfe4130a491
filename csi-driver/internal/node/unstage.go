package node

import (
	"cmp"
	"context"
	"slices"
	"time"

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

// unstage lets the unmount take as long as it needs while a gateway serves. With none it would hang
// for ever, so in the end the paths go first. That fails the queued writes, as a power cut would.
func (s *Service) unstage(ctx context.Context, volume, path string) error {
	unmounted := make(chan error, 1)
	go func() { unmounted <- s.unmount(ctx, path) }()
	for served := time.Now(); ; {
		select {
		case err := <-unmounted:
			if err != nil {
				return err
			}
			return s.disconnect(s.controllersOf(volume))
		case <-time.After(s.pollInterval()):
		}
		if controllers := s.controllersOf(volume); slices.ContainsFunc(controllers, isServing) {
			served = time.Now()
		} else if len(controllers) > 0 && time.Since(served) > s.Patience {
			logr.FromContextOrDiscard(ctx).Info("No gateway serves the volume, so writes that were not synced are dropped", "failure", s.disconnect(controllers))
		}
	}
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
