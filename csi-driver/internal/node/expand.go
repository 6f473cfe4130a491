package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"orlop.io/orlop/csi-driver/internal/filesystem"
	"orlop.io/orlop/csi-driver/internal/server"
)

// NodeExpandVolume waits until the kernel sees a volume's new size, and has its filesystem fill that.
func (s *Service) NodeExpandVolume(ctx context.Context, request *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	volume, path := request.GetVolumeId(), request.GetVolumePath()
	if err := cmp.Or(server.Require("volume id", volume), server.Require("volume path", path)); err != nil {
		return nil, err
	}
	response := &csi.NodeExpandVolumeResponse{}
	err := s.locked(ctx, volume, func(ctx context.Context) (err error) {
		response.CapacityBytes, err = s.expand(ctx, request)
		return err
	})
	if err != nil {
		return nil, err
	}
	return response, nil
}

func (s *Service) expand(ctx context.Context, request *csi.NodeExpandVolumeRequest) (int64, error) {
	volume, path, wanted := request.GetVolumeId(), request.GetVolumePath(), request.GetCapacityRange().GetRequiredBytes()
	if request.GetVolumeCapability().GetMount() != nil {
		// A pod's own mount may be read-only.
		path = cmp.Or(request.GetStagingTargetPath(), path)
	}
	var failure error
	rescanned := false
	for deadline := time.Now().Add(s.Patience); ; time.Sleep(s.pollInterval()) {
		mounted, device, err := s.mountedAt(volume, path)
		serving := largestServing(s.controllersOf(volume))
		if len(serving) > 0 && serving[0].Size > 0 {
			// The size may have come from a standby, and would go again at the serving path's next scan.
			device.Size = min(device.Size, serving[0].Size)
		}
		switch {
		case err != nil:
			return 0, err
		case device.Size >= wanted && (mounted.Type == "" || mounted.ReadOnly):
			return device.Size, nil
		case device.Size >= wanted:
			return device.Size, filesystem.Type(mounted.Type).Grow(ctx, device.Path, path)
		case time.Now().After(deadline):
			return 0, errors.Join(failure, fmt.Errorf("the kernel sees %d of its %d bytes", device.Size, wanted))
		case !rescanned && len(serving) > 0:
			// Gateways announce the size themselves. This is for one whose announcement was lost.
			rescanned, failure = true, s.rescan(serving)
		}
	}
}
