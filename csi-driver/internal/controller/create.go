package controller

import (
	"context"
	"math"
	"math/rand/v2"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/capability"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/internal/volumes"
	"orlop.io/orlop/csi-driver/volumeid"
)

// CreateVolume makes a thin volume, and returns when a storage node has stored it.
func (s *Service) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if err := checkCreate(request); err != nil {
		return nil, err
	}
	wanted, err := parseParameters(request.GetParameters())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	wanted.claim.Block = request.GetVolumeCapabilities()[0].GetBlock() != nil
	size, err := chooseSize(request.GetCapacityRange(), request.GetVolumeCapabilities())
	if err != nil {
		return nil, err
	}

	created := &csi.Volume{VolumeId: volumeid.ForName(request.GetName())}
	err = s.drive(ctx, created.GetVolumeId(), func(ctx context.Context) (string, error) {
		volume, err := volumes.Get(ctx, s.API, created.GetVolumeId())
		if status.Code(err) == codes.NotFound {
			volume, err = s.create(ctx, created.GetVolumeId(), size.chosen, wanted)
		}
		if err != nil {
			return "", err
		}
		spec := volume.Spec
		if spec.DeleteData {
			return "an earlier volume of this name to be deleted", nil
		}
		if spec.SizeBytes < size.least || spec.SizeBytes > size.most || spec.Compression != wanted.compression {
			return "", status.Errorf(codes.AlreadyExists, "Volume %q exists with size %s and compression %s. Ask for those, or use another name",
				volume.Name, quantity(spec.SizeBytes), spec.Compression)
		}
		created.CapacityBytes = spec.SizeBytes
		switch ready := meta.FindStatusCondition(volume.Status.Conditions, v1alpha1.ConditionReady); {
		case ready == nil:
			return "a storage node to store it", nil
		case ready.Status != metav1.ConditionTrue:
			return "a storage node to store it (" + ready.Message + ")", nil
		default:
			return "", nil
		}
	})
	if err != nil {
		return nil, err
	}
	return &csi.CreateVolumeResponse{Volume: created}, nil
}

func checkCreate(request *csi.CreateVolumeRequest) error {
	if err := server.Require("name", request.GetName()); err != nil {
		return err
	}
	switch {
	case len(request.GetVolumeCapabilities()) == 0:
		return status.Error(codes.InvalidArgument, "the request has no volume capabilities")
	case request.GetVolumeContentSource() != nil:
		return status.Error(codes.InvalidArgument, "snapshots and clones are not supported. Remove the claim's dataSource")
	case len(request.GetMutableParameters()) > 0:
		return status.Error(codes.InvalidArgument, "a VolumeAttributesClass is not supported. Put the parameters in the StorageClass")
	}
	if err := capability.CheckAll(request.GetVolumeCapabilities()); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return nil
}

func (s *Service) create(ctx context.Context, name string, size int64, wanted parameters) (*v1alpha1.Volume, error) {
	cluster, err := s.formedCluster(ctx)
	if err != nil {
		return nil, err
	}
	volume := &v1alpha1.Volume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{content.Annotation: string(content.Blank)}},
		Spec: v1alpha1.VolumeSpec{
			Cluster:           cluster.Name,
			ID:                v1alpha1.NewID(v1alpha1.MinVolumeID + rand.Uint64N(math.MaxUint64-v1alpha1.MinVolumeID)),
			UUID:              uuid.NewString(),
			SizeBytes:         size,
			ReplicationFactor: cluster.Spec.ReplicationFactor,
			Compression:       wanted.compression,
			Claim:             wanted.claim,
		},
	}
	return volume, s.API.Create(ctx, volume)
}
