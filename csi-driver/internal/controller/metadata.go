package controller

import (
	"cmp"
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/internal/volumes"
	"orlop.io/orlop/node-agent/enginepb"
)

// Keeps a message far below gRPC's limit.
const mostRanges = 4096

// Metadata is the CSI snapshot metadata service. It asks the storage nodes which blocks a snapshot has.
type Metadata struct {
	csi.UnimplementedSnapshotMetadataServer
	Service *Service
}

// GetMetadataAllocated lists the blocks of a snapshot that are not zeros.
func (m Metadata) GetMetadataAllocated(request *csi.GetMetadataAllocatedRequest, stream csi.SnapshotMetadata_GetMetadataAllocatedServer) error {
	return m.list(stream.Context(), "", request.GetSnapshotId(), request, func(size int64, ranges []*csi.BlockMetadata) error {
		return stream.Send(&csi.GetMetadataAllocatedResponse{BlockMetadataType: csi.BlockMetadataType_VARIABLE_LENGTH, VolumeCapacityBytes: size, BlockMetadata: ranges})
	})
}

// GetMetadataDelta lists the blocks in which two snapshots of one volume differ, those that were zeroed included.
func (m Metadata) GetMetadataDelta(request *csi.GetMetadataDeltaRequest, stream csi.SnapshotMetadata_GetMetadataDeltaServer) error {
	if err := server.Require("base snapshot id", request.GetBaseSnapshotId()); err != nil {
		return err
	}
	return m.list(stream.Context(), request.GetBaseSnapshotId(), request.GetTargetSnapshotId(), request, func(size int64, ranges []*csi.BlockMetadata) error {
		return stream.Send(&csi.GetMetadataDeltaResponse{BlockMetadataType: csi.BlockMetadataType_VARIABLE_LENGTH, VolumeCapacityBytes: size, BlockMetadata: ranges})
	})
}

type paging interface {
	GetStartingOffset() int64
	GetMaxResults() int32
}

func (m Metadata) list(ctx context.Context, baseName, name string, page paging, send func(size int64, ranges []*csi.BlockMetadata) error) error {
	if page.GetMaxResults() < 0 {
		return status.Error(codes.InvalidArgument, "max_results cannot be negative")
	}
	target, err := m.readySnapshot(ctx, name)
	if err != nil {
		return err
	}
	size, get := target.Spec.SizeBytes, &enginepb.GetChanges{Snapshot: target.Spec.ID.Uint64(), Offset: uint64(page.GetStartingOffset())}
	if baseName != "" {
		base, err := m.readySnapshot(ctx, baseName)
		if err != nil {
			return err
		}
		if base.Spec.Origin.VolumeID != target.Spec.Origin.VolumeID {
			return status.Errorf(codes.InvalidArgument, "Snapshots %q and %q are of different volumes. Make a full backup", baseName, name)
		}
		get.Base = base.Spec.ID.Uint64()
	}
	if get.GetOffset() > uint64(size) {
		return status.Errorf(codes.OutOfRange, "Snapshot %q has %d bytes, so a list cannot start at %d", name, size, page.GetStartingOffset())
	}
	lister, err := m.newLister(ctx, target)
	if err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	for sent := false; get.GetOffset() < uint64(size) || !sent; {
		var ranges []*csi.BlockMetadata
		if get.GetOffset() < uint64(size) {
			if ranges, get.Offset, err = lister.next(ctx, get); err != nil {
				return status.Errorf(codes.Unavailable, "Snapshot %q: %v", name, err)
			}
		}
		batches := slices.Collect(slices.Chunk(ranges, min(int(cmp.Or(page.GetMaxResults(), mostRanges)), mostRanges)))
		// Even an empty list tells the size.
		if len(batches) == 0 && !sent {
			batches = append(batches, nil)
		}
		for _, batch := range batches {
			if err = send(size, batch); err != nil {
				return err
			}
		}
		sent = true
	}
	return nil
}

func (m Metadata) readySnapshot(ctx context.Context, name string) (*v1alpha1.Snapshot, error) {
	if err := server.Require("snapshot id", name); err != nil {
		return nil, err
	}
	snapshot, err := volumes.GetSnapshot(ctx, m.Service.API, name)
	if err != nil {
		return nil, err
	}
	return snapshot, checkSource(snapshot.AsVolume())
}
