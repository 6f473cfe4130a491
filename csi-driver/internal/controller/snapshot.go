package controller

import (
	"context"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/internal/volumes"
	"orlop.io/orlop/csi-driver/volumeid"
)

// uncheckedAnnotation is on a snapshot or a clone until checkSizes has passed it, so one that has it was never handed out.
const uncheckedAnnotation = "orlop.io/size-unchecked"

// CreateSnapshot cuts a volume, and returns when the snapshot can be restored.
func (s *Service) CreateSnapshot(ctx context.Context, request *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	if err := server.Require("name", request.GetName()); err != nil {
		return nil, err
	}
	if err := server.Require("source volume id", request.GetSourceVolumeId()); err != nil {
		return nil, err
	}
	name, response := volumeid.ForName(request.GetName()), &csi.CreateSnapshotResponse{}
	err := s.driveCreate(ctx, v1alpha1.KindSnapshot, name, s.leftoverSnapshot(name), func(ctx context.Context) (string, error) {
		snapshot, err := volumes.GetSnapshot(ctx, s.API, name)
		if status.Code(err) == codes.NotFound {
			// One that exists is handed out whatever its class says by now.
			if err := checkSnapshotParameters("VolumeSnapshotClass", request.GetParameters()); err != nil {
				return "", err
			}
			var source *v1alpha1.Volume
			if source, err = s.cuttable(ctx, request.GetSourceVolumeId()); err == nil {
				snapshot = newSnapshot(name, source, nil)
				err = s.admitCut(ctx, []*v1alpha1.Volume{source}, func() error { return s.cuts.create(ctx, s.API, snapshot) })
			}
		}
		if err != nil {
			return "", err
		}
		if origin := snapshot.Spec.Origin.Name; origin != request.GetSourceVolumeId() && !snapshot.Spec.DeleteData {
			return "", status.Errorf(codes.AlreadyExists, "Snapshot %q exists, and is of Volume %q. Use another name", name, origin)
		}
		response.Snapshot = csiSnapshot(snapshot)
		return s.awaitTaken(ctx, snapshot)
	})
	if err != nil {
		return nil, err
	}
	return response, nil
}

func checkSnapshotParameters(class string, given map[string]string) error {
	for key := range given {
		if !strings.HasPrefix(key, provisionerPrefix) {
			return status.Errorf(codes.InvalidArgument, "%s parameter %q is unknown: snapshots have none. Remove it", class, key)
		}
	}
	return nil
}

// cuttable reads a volume that a snapshot or a clone is to be made of.
func (s *Service) cuttable(ctx context.Context, name string) (*v1alpha1.Volume, error) {
	source, err := volumes.Get(ctx, s.API, name)
	if err != nil {
		return nil, err
	}
	return source, checkSource(source)
}

func checkSource(source *v1alpha1.Volume) error {
	if source.Spec.DeleteData {
		return status.Errorf(codes.NotFound, "%s is being deleted", source.Title())
	}
	// A fault may last, and a request can be deleted only after a refusal. The sidecars try again after one too.
	if ready := meta.FindStatusCondition(source.Status.Conditions, v1alpha1.ConditionReady); ready != nil && ready.Status != metav1.ConditionTrue && ready.Reason != reasonPending {
		return status.Errorf(codes.FailedPrecondition, "%s is not ready: %s", source.Title(), ready.Message)
	}
	if awaited := awaitedOf(source); awaited != "" {
		return status.Errorf(codes.Unavailable, "%s is still waiting for %s", source.Title(), awaited)
	}
	return nil
}

func cutOf(source *v1alpha1.Volume) v1alpha1.Origin {
	return v1alpha1.Origin{Kind: v1alpha1.KindVolume, Name: source.Name, VolumeID: source.Spec.ID, Cut: source.Status.NextCut}
}

func newSnapshot(name string, source *v1alpha1.Volume, group *v1alpha1.SnapshotGroup) *v1alpha1.Snapshot {
	return &v1alpha1.Snapshot{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{content.Annotation: string(content.Of(source))}},
		Spec: v1alpha1.SnapshotSpec{
			Cluster: source.Spec.Cluster, ID: randomID(), Origin: cutOf(source), Group: group, Pinned: source.Spec.Pinned,
			SizeBytes: source.Spec.SizeBytes, ReplicationFactor: source.Spec.ReplicationFactor, SectorSize: source.Spec.SectorSize,
		},
	}
}

// awaitTaken is the rest of a step that has made some snapshots or a clone, all at one instant. If one of them
// came late or may be too small, it deletes them all, so that a later step makes them again.
func (s *Service) awaitTaken(ctx context.Context, objects ...v1alpha1.Stored) (string, error) {
	const awaitEarlier = "an earlier one of this name to be deleted"
	if slices.ContainsFunc(objects, func(object v1alpha1.Stored) bool {
		return object.AsVolume().Spec.DeleteData || isLate(object.AsVolume())
	}) {
		return awaitEarlier, s.orderDeleted(ctx, objects...)
	}
	for _, object := range objects {
		if err := checkProspects(object.AsVolume()); err != nil {
			return "", err
		}
	}
	for _, object := range objects {
		if awaited := awaitedOf(object.AsVolume()); awaited != "" {
			return awaited, nil
		}
	}
	if outgrown, err := s.checkSizes(ctx, objects); err != nil {
		return "", err
	} else if outgrown {
		return awaitEarlier, s.orderDeleted(ctx, objects...)
	}
	for _, object := range objects {
		if err := s.inheritContent(ctx, object); err != nil {
			return "", err
		}
	}
	return "", nil
}

// checkSizes catches a volume that grew between the reading of its size and its cut, so that a restore would lack its end.
// The objects must be taken. Volumes never shrink, so one that fits now did so at the cut, and is not checked again.
func (s *Service) checkSizes(ctx context.Context, objects []v1alpha1.Stored) (outgrown bool, err error) {
	for _, object := range objects {
		derived := &object.AsVolume().Spec
		if object.GetAnnotations()[uncheckedAnnotation] == "" || derived.Origin == nil || derived.AttachEpoch > 0 {
			continue
		}
		source, err := volumes.Get(ctx, s.API, derived.Origin.Name)
		if ignoreNotFound(err) != nil {
			return false, err
		}
		if err == nil && source.Spec.ID == derived.Origin.VolumeID && source.Spec.SizeBytes > derived.SizeBytes {
			return true, nil
		}
		delete(object.GetAnnotations(), uncheckedAnnotation)
		if err := s.API.Update(ctx, object); err != nil {
			return false, err
		}
	}
	return false, nil
}

// inheritContent catches a volume that was first written between the reading of its record and its cut.
func (s *Service) inheritContent(ctx context.Context, object v1alpha1.Stored) error {
	derived := object.AsVolume()
	origin := derived.Spec.Origin
	if origin == nil || origin.Kind != v1alpha1.KindVolume || content.Of(derived) == content.Used {
		return nil
	}
	state := content.Used
	if source, err := volumes.Get(ctx, s.API, origin.Name); err == nil && source.Spec.ID == origin.VolumeID {
		state = content.Later(content.Of(source), content.Of(derived))
	} else if err != nil && status.Code(err) != codes.NotFound {
		return err
	}
	if state == content.Of(derived) {
		return nil
	}
	annotations := object.GetAnnotations()
	annotations[content.Annotation] = string(state)
	return s.API.Update(ctx, object)
}

func csiSnapshot(snapshot *v1alpha1.Snapshot) *csi.Snapshot {
	converted := &csi.Snapshot{
		SnapshotId: snapshot.Name, SourceVolumeId: snapshot.Spec.Origin.Name, SizeBytes: snapshot.Spec.SizeBytes,
		CreationTime: timestamppb.New(snapshot.CreationTimestamp.Time), ReadyToUse: snapshot.Status.Taken && !snapshot.Spec.DeleteData,
	}
	if group := snapshot.Spec.Group; group != nil {
		converted.GroupSnapshotId = string(group.ID)
	}
	return converted
}

// DeleteSnapshot frees what only that snapshot holds. Volumes that were restored from it keep their data.
func (s *Service) DeleteSnapshot(ctx context.Context, request *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	if err := server.Require("snapshot id", request.GetSnapshotId()); err != nil {
		return nil, err
	}
	var ordered v1alpha1.ID
	err := s.driveKind(ctx, v1alpha1.KindSnapshot, request.GetSnapshotId(), func(ctx context.Context) (string, error) {
		snapshot, err := volumes.GetSnapshot(ctx, s.API, request.GetSnapshotId())
		if status.Code(err) == codes.NotFound || err == nil && ordered != "" && snapshot.Spec.ID != ordered {
			return "", nil
		} else if err != nil {
			return "", err
		}
		ordered = snapshot.Spec.ID
		return awaitPurge, s.orderDeleted(ctx, snapshot)
	})
	if err != nil {
		return nil, err
	}
	return &csi.DeleteSnapshotResponse{}, nil
}

// ListSnapshots pages by name, so a token stays good while snapshots come and go.
func (s *Service) ListSnapshots(ctx context.Context, request *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	const tokenPrefix = "after/"
	after, valid := strings.CutPrefix(request.GetStartingToken(), tokenPrefix)
	if !valid && after != "" {
		return nil, status.Errorf(codes.Aborted, "%q is not a token that this driver gave. Start without one", after)
	}
	if request.GetMaxEntries() < 0 {
		return nil, status.Error(codes.InvalidArgument, "max_entries cannot be negative")
	}
	var options []client.ListOption
	if id := request.GetSnapshotId(); id != "" {
		options = append(options, client.MatchingFields{"metadata.name": id})
	}
	var list v1alpha1.SnapshotList
	if err := s.API.List(ctx, &list, options...); err != nil {
		return nil, err
	}
	slices.SortFunc(list.Items, func(a, b v1alpha1.Snapshot) int { return strings.Compare(a.Name, b.Name) })
	response := &csi.ListSnapshotsResponse{}
	for i := range list.Items {
		snapshot, source := &list.Items[i], request.GetSourceVolumeId()
		if snapshot.Name <= after || snapshot.Spec.DeleteData || source != "" && snapshot.Spec.Origin.Name != source {
			continue
		}
		if count := len(response.Entries); count > 0 && count == int(request.GetMaxEntries()) {
			response.NextToken = tokenPrefix + response.Entries[count-1].GetSnapshot().GetSnapshotId()
			break
		}
		response.Entries = append(response.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: csiSnapshot(snapshot)})
	}
	return response, nil
}
