package controller

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/server"
)

const kindGroup = "Group snapshot"

// Groups is the CSI group controller service. A group is the Snapshots that carry its id.
type Groups struct {
	csi.UnimplementedGroupControllerServer
	Service *Service
}

// GroupControllerGetCapabilities lists the calls that are served.
func (Groups) GroupControllerGetCapabilities(context.Context, *csi.GroupControllerGetCapabilitiesRequest) (*csi.GroupControllerGetCapabilitiesResponse, error) {
	call := &csi.GroupControllerServiceCapability_RPC{Type: csi.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT}
	return &csi.GroupControllerGetCapabilitiesResponse{
		Capabilities: []*csi.GroupControllerServiceCapability{{Type: &csi.GroupControllerServiceCapability_Rpc{Rpc: call}}},
	}, nil
}

// CreateVolumeGroupSnapshot cuts several volumes at one instant, and returns when all can be restored.
func (g Groups) CreateVolumeGroupSnapshot(ctx context.Context, request *csi.CreateVolumeGroupSnapshotRequest) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	if err := server.Require("name", request.GetName()); err != nil {
		return nil, err
	}
	sources := slices.Compact(slices.Sorted(slices.Values(request.GetSourceVolumeIds())))
	if len(sources) == 0 || len(sources) > v1alpha1.MaxGroupSize {
		return nil, status.Errorf(codes.InvalidArgument, "a group snapshot takes from 1 to %d volumes, not %d. Change its selector", v1alpha1.MaxGroupSize, len(sources))
	}
	hash := sha256.Sum256([]byte(request.GetName()))
	group := &v1alpha1.SnapshotGroup{ID: v1alpha1.NewID(binary.BigEndian.Uint64(hash[:]) | 1), Size: int32(len(sources))}

	response := &csi.CreateVolumeGroupSnapshotResponse{}
	err := g.Service.driveCreate(ctx, kindGroup, string(group.ID), g.leftoverMembers(group.ID), func(ctx context.Context) (string, error) {
		members, err := g.members(ctx, string(group.ID))
		if err != nil {
			return "", err
		}
		// A whole group is handed out whatever its class says by now.
		if err := checkSnapshotParameters("VolumeGroupSnapshotClass", request.GetParameters()); err != nil && len(members) < len(sources) {
			return "", err
		}
		if !slices.ContainsFunc(members, func(member *v1alpha1.Snapshot) bool { return member.Spec.DeleteData }) {
			if members, err = g.complete(ctx, group, sources, members); err != nil {
				return "", err
			}
			response.GroupSnapshot = csiGroup(members)
		}
		return g.Service.awaitTaken(ctx, stored(members)...)
	})
	if err != nil {
		return nil, err
	}
	return response, nil
}

// complete makes the members that a group lacks. It makes none unless all can be made.
func (g Groups) complete(ctx context.Context, group *v1alpha1.SnapshotGroup, sources []string, members []*v1alpha1.Snapshot) ([]*v1alpha1.Snapshot, error) {
	for _, member := range members {
		if *member.Spec.Group != *group || !slices.Contains(sources, member.Spec.Origin.Name) {
			return nil, status.Errorf(codes.AlreadyExists, "a group snapshot of this name exists with other volumes, as Snapshot %q shows. Use another name", member.Name)
		}
	}
	known := len(members)
	var cut []*v1alpha1.Volume
	for i, name := range sources {
		if slices.ContainsFunc(members, func(member *v1alpha1.Snapshot) bool { return member.Spec.Origin.Name == name }) {
			continue
		}
		source, err := g.Service.cuttable(ctx, name)
		if err != nil {
			return nil, err
		}
		if len(members) > 0 && !source.Spec.SharesMapWith(&members[0].AsVolume().Spec) {
			return nil, status.Errorf(codes.FailedPrecondition, "Volumes %q and %q differ in their replicationFactor or are pinned to different nodes, and cannot be cut at one instant. Select volumes that are alike",
				members[0].Spec.Origin.Name, name)
		}
		members = append(members, newSnapshot(fmt.Sprintf("group-%s-%d", group.ID, i), source, group))
		cut = append(cut, source)
	}
	return members, g.Service.admitCut(ctx, cut, func() error { return g.Service.cuts.create(ctx, g.Service.API, stored(members[known:])...) })
}

func (g Groups) members(ctx context.Context, id string) (members []*v1alpha1.Snapshot, err error) {
	var list v1alpha1.SnapshotList
	err = g.Service.API.List(ctx, &list, client.MatchingFields{"spec.group.id": id})
	for i := range list.Items {
		members = append(members, &list.Items[i])
	}
	return members, err
}

func stored(members []*v1alpha1.Snapshot) (objects []v1alpha1.Stored) {
	for _, member := range members {
		objects = append(objects, member)
	}
	return objects
}

func csiGroup(members []*v1alpha1.Snapshot) *csi.VolumeGroupSnapshot {
	group := &csi.VolumeGroupSnapshot{GroupSnapshotId: string(members[0].Spec.Group.ID), ReadyToUse: len(members) == int(members[0].Spec.Group.Size)}
	for _, member := range members {
		snapshot := csiSnapshot(member)
		group.Snapshots = append(group.Snapshots, snapshot)
		group.CreationTime, group.ReadyToUse = snapshot.GetCreationTime(), group.ReadyToUse && snapshot.GetReadyToUse()
	}
	return group
}

// checkListed refuses a group with a member that the caller does not know of. A delete that was cut short leaves fewer.
func checkListed(members []*v1alpha1.Snapshot, listed []string) error {
	for _, member := range members {
		if !slices.Contains(listed, member.Name) && len(listed) > 0 {
			return status.Errorf(codes.InvalidArgument, "the group has Snapshot %q, which the request does not list", member.Name)
		}
	}
	return nil
}

// GetVolumeGroupSnapshot describes a group.
func (g Groups) GetVolumeGroupSnapshot(ctx context.Context, request *csi.GetVolumeGroupSnapshotRequest) (*csi.GetVolumeGroupSnapshotResponse, error) {
	id := request.GetGroupSnapshotId()
	if err := server.Require("group snapshot id", id); err != nil {
		return nil, err
	}
	members, err := g.members(ctx, id)
	if err != nil {
		return nil, err
	}
	if len(members) == 0 {
		return nil, status.Errorf(codes.NotFound, "group snapshot %q does not exist", id)
	}
	if err := checkListed(members, request.GetSnapshotIds()); err != nil {
		return nil, err
	}
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: csiGroup(members)}, nil
}

// DeleteVolumeGroupSnapshot deletes all of a group's snapshots.
func (g Groups) DeleteVolumeGroupSnapshot(ctx context.Context, request *csi.DeleteVolumeGroupSnapshotRequest) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	id := request.GetGroupSnapshotId()
	if err := server.Require("group snapshot id", id); err != nil {
		return nil, err
	}
	err := g.Service.driveKind(ctx, kindGroup, id, func(ctx context.Context) (string, error) {
		members, err := g.members(ctx, id)
		if err != nil || len(members) == 0 {
			return "", err
		}
		if err := checkListed(members, request.GetSnapshotIds()); err != nil {
			return "", err
		}
		return awaitPurge, g.Service.orderDeleted(ctx, stored(members)...)
	})
	if err != nil {
		return nil, err
	}
	return &csi.DeleteVolumeGroupSnapshotResponse{}, nil
}
