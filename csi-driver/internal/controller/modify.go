package controller

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/equality"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/internal/volumes"
)

// ControllerModifyVolume applies a VolumeAttributesClass. What that leaves out stays as it is.
func (s *Service) ControllerModifyVolume(ctx context.Context, request *csi.ControllerModifyVolumeRequest) (*csi.ControllerModifyVolumeResponse, error) {
	_, err := s.change(ctx, request.GetVolumeId(), func(spec *v1alpha1.VolumeSpec) error {
		if err := applyAttributes(spec, request.GetMutableParameters()); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &csi.ControllerModifyVolumeResponse{}, nil
}

// change edits a volume's spec, and returns when every node that is active or in sync follows it.
func (s *Service) change(ctx context.Context, id string, edit func(*v1alpha1.VolumeSpec) error) (volume *v1alpha1.Volume, err error) {
	if err = server.Require("volume id", id); err != nil {
		return nil, err
	}
	err = s.drive(ctx, id, func(ctx context.Context) (string, error) {
		const stored = "the storage nodes to store the change"
		if volume, err = volumes.Get(ctx, s.API, id); err != nil {
			return "", err
		}
		before := volume.Spec.DeepCopy()
		if err := edit(&volume.Spec); err != nil {
			return "", err
		}
		switch refusal := checkChangeable(volume); {
		case refusal != nil:
			return "", refusal
		case volume.Spec.SizeBytes > before.SizeBytes:
			cluster, err := s.formedCluster(ctx)
			if err != nil {
				return "", err
			}
			return stored, s.admit(ctx, cluster, volume, nil, volume.Spec.SizeBytes-before.SizeBytes, func() error { return s.API.Update(ctx, volume) })
		case !equality.Semantic.DeepEqual(before, &volume.Spec):
			return stored, s.API.Update(ctx, volume)
		case volume.Status.FencedGeneration < volume.Generation:
			return stored, nil
		}
		return "", nil
	})
	return volume, err
}
