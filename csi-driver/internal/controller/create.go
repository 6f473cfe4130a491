package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/capability"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/internal/volumes"
	"orlop.io/orlop/csi-driver/volumeid"
)

// CreateVolume makes a thin volume, which is empty or shares the blocks of a snapshot or of another volume.
// It returns when that can be attached.
func (s *Service) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if err := server.Require("name", request.GetName()); err != nil {
		return nil, err
	}
	created := &csi.Volume{VolumeId: volumeid.ForName(request.GetName()), ContentSource: request.GetVolumeContentSource()}
	err := s.driveCreate(ctx, v1alpha1.KindVolume, created.GetVolumeId(), s.leftoverVolume(created.GetVolumeId(), request), func(ctx context.Context) (string, error) {
		// An earlier try may have passed these checks, since a claim's class can be replaced.
		if err := checkCreate(request); err != nil {
			return "", err
		}
		size, err := chooseSize(request.GetCapacityRange(), request.GetVolumeCapabilities())
		if err != nil {
			return "", err
		}
		volume, err := volumes.Get(ctx, s.API, created.GetVolumeId())
		if status.Code(err) == codes.NotFound {
			volume, err = s.create(ctx, created.GetVolumeId(), size, request)
		}
		if err != nil {
			return "", err
		}
		if err := checkSame(volume, size, request); err != nil && !volume.Spec.DeleteData {
			return "", err
		}
		created.CapacityBytes = volume.Spec.SizeBytes
		if pinned := volume.Spec.Pinned; pinned != nil {
			created.AccessibleTopology = []*csi.Topology{server.TopologyOf(pinned.Node)}
		}
		return s.awaitTaken(ctx, volume)
	})
	if err != nil {
		return nil, err
	}
	return &csi.CreateVolumeResponse{Volume: created}, nil
}

func checkCreate(request *csi.CreateVolumeRequest) error {
	if len(request.GetVolumeCapabilities()) == 0 {
		return status.Error(codes.InvalidArgument, "the request has no volume capabilities")
	}
	if _, name := sourceOf(request); name == "" && request.GetVolumeContentSource() != nil {
		return status.Error(codes.InvalidArgument, "the request's content source names neither a snapshot nor a volume")
	}
	spec, err := specFor(request, defaultSectorSize)
	if err == nil && spec.ReplicationFactor == 1 && slices.ContainsFunc(request.GetVolumeCapabilities(), capability.Shared) {
		err = errors.New(`a volume with replicationFactor "1" is pinned to one node, so several cannot share it. Use ReadWriteOnce, or a class with more copies`)
	}
	uses := request.GetVolumeCapabilities()
	if slices.ContainsFunc(uses, capability.ReadOnlyMany) && slices.ContainsFunc(uses, func(use *csi.VolumeCapability) bool { return !capability.ReadOnly(use) }) {
		err = errors.New("ReadOnlyMany must be a claim's only access mode, since an attachment does not say whether its pod writes. Fill a ReadWriteOnce claim, and clone it for the readers")
	}
	if err = cmp.Or(capability.CheckAll(request.GetVolumeCapabilities()), err); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return nil
}

// sourceOf is empty for a volume that starts empty.
func sourceOf(request *csi.CreateVolumeRequest) (kind, name string) {
	source := request.GetVolumeContentSource()
	if snapshot := source.GetSnapshot(); snapshot != nil {
		return v1alpha1.KindSnapshot, snapshot.GetSnapshotId()
	} else if volume := source.GetVolume(); volume != nil {
		return v1alpha1.KindVolume, volume.GetVolumeId()
	}
	return "", ""
}

// specFor holds what the request's parameters say, and the defaults.
func specFor(request *csi.CreateVolumeRequest, sectorSize int32) (v1alpha1.VolumeSpec, error) {
	given := request.GetParameters()
	spec := v1alpha1.VolumeSpec{Compression: v1alpha1.CompressionFast, SectorSize: sectorSize, Claim: v1alpha1.ClaimReference{
		Namespace: given[claimNamespaceKey], Name: given[claimNameKey], Block: request.GetVolumeCapabilities()[0].GetBlock() != nil,
	}}
	err := cmp.Or(applyClass(&spec, given), applyAttributes(&spec, request.GetMutableParameters()))
	return spec, err
}

func checkSame(volume *v1alpha1.Volume, size sizes, request *csi.CreateVolumeRequest) error {
	spec, origin, from := &volume.Spec, v1alpha1.Origin{}, "started empty"
	if spec.Origin != nil {
		origin, from = *spec.Origin, fmt.Sprintf("was made from %s %q", spec.Origin.Kind, spec.Origin.Name)
	}
	wanted, _ := specFor(request, spec.SectorSize)
	wanted.ReplicationFactor = cmp.Or(wanted.ReplicationFactor, spec.ReplicationFactor)
	kind, name := sourceOf(request)
	if spec.SizeBytes < size.least || spec.SizeBytes > size.most || policy(spec) != policy(&wanted) || origin.Kind != kind || origin.Name != name {
		return status.Errorf(codes.AlreadyExists, "Volume %q exists with size %s, %s, and %s. Ask for that, or use another name",
			volume.Name, quantity(spec.SizeBytes), policy(spec), from)
	}
	return nil
}

func randomID() v1alpha1.ID {
	return v1alpha1.NewID(v1alpha1.MinVolumeID + rand.Uint64N(math.MaxUint64-v1alpha1.MinVolumeID))
}

func (s *Service) create(ctx context.Context, name string, size sizes, request *csi.CreateVolumeRequest) (*v1alpha1.Volume, error) {
	cluster, err := s.formedCluster(ctx)
	if err != nil {
		return nil, err
	}
	if !cluster.DeletionTimestamp.IsZero() {
		return nil, status.Errorf(codes.FailedPrecondition, "StorageCluster %q is being deleted, and takes no new volumes. To keep it, see docs/removal.md", cluster.Name)
	}
	source, origin, err := s.source(ctx, request)
	if err != nil {
		return nil, err
	}
	spec, _ := specFor(request, defaultSectorSize)
	spec.SizeBytes = size.chosen
	holds := content.Blank
	if source != nil {
		if spec, err = derive(source, size, request); err != nil {
			return nil, err
		}
		holds = content.Of(source)
	}
	if err = s.place(ctx, cluster, &spec, source, request.GetAccessibilityRequirements()); err != nil {
		return nil, err
	}
	spec.Cluster, spec.ID, spec.UUID, spec.Origin = cluster.Name, randomID(), uuid.NewString(), origin
	volume := &v1alpha1.Volume{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{content.Annotation: string(holds)}}, Spec: spec}
	return volume, s.admit(ctx, cluster, volume, source, spec.SizeBytes, func() error { return s.cuts.create(ctx, s.API, volume) })
}

// source is nil for a volume that starts empty.
func (s *Service) source(ctx context.Context, request *csi.CreateVolumeRequest) (*v1alpha1.Volume, *v1alpha1.Origin, error) {
	switch kind, name := sourceOf(request); kind {
	case v1alpha1.KindVolume:
		source, err := s.cuttable(ctx, name)
		if err != nil {
			return nil, nil, err
		}
		return source, new(cutOf(source)), nil
	case v1alpha1.KindSnapshot:
		snapshot, err := volumes.GetSnapshot(ctx, s.API, name)
		if err != nil {
			return nil, nil, err
		}
		cut := snapshot.Spec.Origin
		return snapshot.AsVolume(), &v1alpha1.Origin{Kind: kind, Name: name, VolumeID: cut.VolumeID, Cut: cut.Cut}, checkSource(snapshot.AsVolume())
	}
	return nil, nil, nil
}

// derive is the spec of a volume that is made from another or from a snapshot.
func derive(source *v1alpha1.Volume, size sizes, request *csi.CreateVolumeRequest) (v1alpha1.VolumeSpec, error) {
	spec, _ := specFor(request, source.Spec.SectorSize)
	spec.SizeBytes = size.chosen
	if request.GetCapacityRange().GetRequiredBytes() == 0 {
		spec.SizeBytes = min(max(size.least, source.Spec.SizeBytes), size.most)
	}
	if spec.SizeBytes < source.Spec.SizeBytes {
		return spec, status.Errorf(codes.OutOfRange, "%s has %s, which does not fit in %s. Ask for at least that much",
			source.Title(), quantity(source.Spec.SizeBytes), quantity(spec.SizeBytes))
	}
	if spec.SectorSize != source.Spec.SectorSize {
		return spec, status.Errorf(codes.InvalidArgument, "%s has sectorSize %d, and what it holds depends on that. Use a StorageClass with the same sectorSize, or with none",
			source.Title(), source.Spec.SectorSize)
	}
	return spec, nil
}
