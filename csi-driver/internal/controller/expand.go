package controller

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/api/v1alpha1"
)

// ControllerExpandVolume grows a volume, in use or not. One that is large enough stays as it is.
func (s *Service) ControllerExpandVolume(ctx context.Context, request *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	if request.GetCapacityRange() == nil {
		return nil, status.Error(codes.InvalidArgument, "the request has no capacity range")
	}
	size, err := chooseSize(request.GetCapacityRange(), []*csi.VolumeCapability{request.GetVolumeCapability()})
	if err != nil {
		return nil, err
	}
	volume, err := s.change(ctx, request.GetVolumeId(), func(spec *v1alpha1.VolumeSpec) error {
		if spec.SizeBytes > size.most {
			return status.Errorf(codes.OutOfRange, "Volume %q has %s, and cannot shrink to %s. Copy its data to a smaller volume",
				request.GetVolumeId(), quantity(spec.SizeBytes), quantity(size.most))
		}
		spec.SizeBytes = max(spec.SizeBytes, size.least)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// A raw volume needs the node too, so that its claim shows the size only when its pod sees it.
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: volume.Spec.SizeBytes, NodeExpansionRequired: true}, nil
}
