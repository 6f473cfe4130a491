package controller

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/internal/volumes"
)

const awaitPurge = "the storage nodes to free its data"

// DeleteVolume orders a volume's data freed. The operator removes the object when every node that
// is not evicted has freed it, and that ends the wait.
func (s *Service) DeleteVolume(ctx context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if err := server.Require("volume id", request.GetVolumeId()); err != nil {
		return nil, err
	}
	ordered := false
	err := s.drive(ctx, request.GetVolumeId(), func(ctx context.Context) (string, error) {
		volume, err := volumes.Get(ctx, s.API, request.GetVolumeId())
		switch {
		case status.Code(err) == codes.NotFound:
			return "", nil
		case err != nil:
			return "", err
		case volume.Spec.DeleteData:
			ordered = true
			return awaitPurge, nil
		case ordered:
			// The order cannot be taken back, so this is a new volume with the old one's name.
			return "", nil
		case len(volume.Spec.Attachments) > 0:
			return "", status.Errorf(codes.FailedPrecondition, "Volume %q is attached to node %q. Stop the pod that uses it first",
				volume.Name, volume.Spec.Attachments[0].Host)
		}
		err = s.orderDeleted(ctx, volume)
		ordered = err == nil
		return awaitPurge, err
	})
	if err != nil {
		return nil, err
	}
	return &csi.DeleteVolumeResponse{}, nil
}

func (s *Service) orderDeleted(ctx context.Context, objects ...v1alpha1.Stored) error {
	for _, object := range objects {
		if object.AsVolume().Spec.DeleteData {
			continue
		}
		switch object := object.(type) {
		case *v1alpha1.Volume:
			object.Spec.DeleteData = true
			s.cuts.forget(object.Spec.ID)
		case *v1alpha1.Snapshot:
			object.Spec.DeleteData = true
		}
		if err := s.API.Update(ctx, object); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
