package controller

import (
	"context"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/volumes"
)

const (
	// The provisioner names the PersistentVolume that it will make.
	persistentVolumeKey = provisionerPrefix + "pv/name"
	// How long a new object may lack a shard map, or be refused by a node, before its call fails.
	refusalPatience = 30 * time.Second
)

// Reasons that the operator gives for not being ready.
const (
	reasonPending   = "Pending"
	reasonStoreGone = "StoreGone"
)

// leftovers lists what the calls of one name have made, if none of them can have handed it out.
type leftovers func(context.Context) ([]v1alpha1.Stored, error)

// driveCreate drives a call that makes objects. A sidecar takes a refusal to mean that nothing was made, and never asks
// for a delete. So a refusal is given only once the leftovers are ordered deleted, also those of earlier tries.
func (s *Service) driveCreate(ctx context.Context, kind, name string, made leftovers, step step) error {
	return s.driveKind(ctx, kind, name, func(ctx context.Context) (string, error) {
		awaited, refusal := step(ctx)
		if !isRefusal(refusal) {
			return awaited, refusal
		}
		if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			objects, err := made(ctx)
			if err != nil {
				return err
			}
			return s.orderDeleted(ctx, objects...)
		}); err != nil {
			return "", status.Errorf(codes.Unavailable, "%s. Deleting what was made so far failed, and will be tried again: %v", status.Convert(refusal).Message(), err)
		}
		return "", refusal
	})
}

// isRefusal is false for the errors after which a sidecar keeps calling. One without a code is sent as Unavailable.
func isRefusal(err error) bool {
	answer, hasCode := status.FromError(err)
	return hasCode && !slices.Contains([]codes.Code{codes.OK, codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.Aborted}, answer.Code())
}

// refusalOf makes a refusal of the API server's own, such as that of an admission policy or a quota.
func refusalOf(object v1alpha1.Stored, err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return status.Errorf(codes.FailedPrecondition, "the API server refuses %s: %v", object.AsVolume().Title(), err)
	}
	return err
}

// checkProspects ends the wait for an object that no engine will take. Its sidecar would otherwise call for ever, even
// after the claim or the snapshot is deleted.
func checkProspects(volume *v1alpha1.Volume) error {
	if message, gone := hasReason(volume, reasonStoreGone); gone {
		return status.Error(codes.FailedPrecondition, message)
	}
	ready := meta.FindStatusCondition(volume.Status.Conditions, v1alpha1.ConditionReady)
	if ready == nil || !holdsNothing(volume) || time.Since(ready.LastTransitionTime.Time) < refusalPatience ||
		ready.Reason != v1alpha1.ReasonRefused && ready.Reason != v1alpha1.ReasonNoShardMap {
		return nil
	}
	return status.Error(codes.FailedPrecondition, ready.Message)
}

func holdsNothing(volume *v1alpha1.Volume) bool {
	return volume.Spec.AttachEpoch == 0 && volume.Spec.BaseRevision == 0 && !volume.Status.Taken
}

// leftoverVolume never gives one that a host has had. One that is ready may have been handed out, unless the call is
// the provisioner's and there is no PersistentVolume.
func (s *Service) leftoverVolume(name string, request *csi.CreateVolumeRequest) leftovers {
	return func(ctx context.Context) ([]v1alpha1.Stored, error) {
		volume, err := volumes.Get(ctx, s.API, name)
		if err != nil {
			return nil, ignoreNotFound(err)
		}
		isProvisioner := request.GetParameters()[persistentVolumeKey] == name
		if volume.Spec.AttachEpoch > 0 || volume.Spec.BaseRevision > 0 || !isProvisioner && (awaitedOf(volume) == "" || volume.Status.Taken) {
			return nil, nil
		}
		if err = s.API.Get(ctx, client.ObjectKey{Name: name}, &corev1.PersistentVolume{}); !apierrors.IsNotFound(err) {
			return nil, err
		}
		return []v1alpha1.Stored{volume}, nil
	}
}

// leftoverSnapshot relies on a snapshot being handed out only once it is taken.
func (s *Service) leftoverSnapshot(name string) leftovers {
	return func(ctx context.Context) ([]v1alpha1.Stored, error) {
		snapshot, err := volumes.GetSnapshot(ctx, s.API, name)
		if err != nil || !holdsNothing(snapshot.AsVolume()) {
			return nil, ignoreNotFound(err)
		}
		return []v1alpha1.Stored{snapshot}, nil
	}
}

// leftoverMembers relies on a group being handed out only once all of it is taken.
func (g Groups) leftoverMembers(id v1alpha1.ID) leftovers {
	return func(ctx context.Context) ([]v1alpha1.Stored, error) {
		members, err := g.members(ctx, string(id))
		if !slices.ContainsFunc(members, func(member *v1alpha1.Snapshot) bool { return holdsNothing(member.AsVolume()) }) {
			return nil, err
		}
		return stored(members), err
	}
}

func ignoreNotFound(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}
