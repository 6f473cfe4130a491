package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/csi-driver/internal/mounts"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/nvme"
)

// NodeGetVolumeStats reports a filesystem's bytes and inodes, or a raw volume's size. It takes no
// lock, so that it never turns away a call that changes something.
func (s *Service) NodeGetVolumeStats(_ context.Context, request *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	volume, path := request.GetVolumeId(), request.GetVolumePath()
	if err := cmp.Or(server.Require("volume id", volume), server.Require("volume path", path)); err != nil {
		return nil, err
	}
	mounted, device, err := s.mountedAt(volume, path)
	if err != nil {
		return nil, err
	}
	if mounted.Type == "" {
		return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: device.Size}}}, nil
	}

	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return nil, fmt.Errorf("cannot measure Volume %q: %w", volume, err)
	}
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{
			Unit:      csi.VolumeUsage_BYTES,
			Total:     int64(stat.Blocks) * stat.Bsize,
			Used:      int64(stat.Blocks-stat.Bfree) * stat.Bsize,
			Available: int64(stat.Bavail) * stat.Bsize,
		},
		{
			Unit:      csi.VolumeUsage_INODES,
			Total:     int64(stat.Files),
			Used:      int64(stat.Files - stat.Ffree),
			Available: int64(stat.Ffree),
		},
	}}, nil
}

func (s *Service) mountedAt(volume, path string) (*mounts.Mount, nvme.Device, error) {
	mounted, err := s.Mounts.At(path)
	if err != nil {
		return nil, nvme.Device{}, err
	}
	devices := s.devicesOf(volume)
	found := slices.IndexFunc(devices, func(d nvme.Device) bool { return mounted != nil && d.Number == mounted.Device })
	if found < 0 {
		return nil, nvme.Device{}, status.Errorf(codes.NotFound, "Volume %q is not mounted at %s", volume, path)
	}
	return mounted, devices[found], nil
}
