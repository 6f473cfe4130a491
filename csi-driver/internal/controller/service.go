// Package controller is the CSI controller service. It writes orders into Volumes and Snapshots, and waits
// until their status says that the engines have carried them out.
package controller

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/capability"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/internal/volumes"
)

const longestWait = time.Minute

// Service answers the controller's calls. Several may run at once, because each change is a
// compare-and-swap on the Volume.
type Service struct {
	csi.UnimplementedControllerServer

	// API must read from the API server, not from a cache.
	API client.Client
	// Namespace has the Secret for queries to agents, and for tickets.
	Namespace string
	// TestHost, if set, is a node id that needs no Node, and that every storage node serves.
	TestHost string

	locks server.Locks
	cuts  cuts
	// Held from a check of the pool's room until the volume that takes it is stored.
	admitting sync.Mutex
}

// ControllerGetCapabilities lists the optional calls that are served.
func (*Service) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	response := &csi.ControllerGetCapabilitiesResponse{}
	for _, call := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_MODIFY_VOLUME,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: call}},
		})
	}
	return response, nil
}

// ValidateVolumeCapabilities confirms the capabilities and parameters that fit a volume.
func (s *Service) ValidateVolumeCapabilities(ctx context.Context, request *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if err := server.Require("volume id", request.GetVolumeId()); err != nil {
		return nil, err
	}
	if len(request.GetVolumeCapabilities()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the request has no volume capabilities")
	}
	volume, err := volumes.Get(ctx, s.API, request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if reason := misfit(volume, request); reason != "" {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: reason}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeCapabilities: request.GetVolumeCapabilities(),
		VolumeContext:      request.GetVolumeContext(),
		Parameters:         request.GetParameters(),
		MutableParameters:  request.GetMutableParameters(),
	}}, nil
}

func misfit(volume *v1alpha1.Volume, request *csi.ValidateVolumeCapabilitiesRequest) string {
	if err := capability.CheckAll(request.GetVolumeCapabilities()); err != nil {
		return err.Error()
	}
	wanted := volume.Spec
	if err := cmp.Or(applyClass(&wanted, request.GetParameters()), applyAttributes(&wanted, request.GetMutableParameters())); err != nil {
		return err.Error()
	}
	if has := policy(&volume.Spec); policy(&wanted) != has {
		return fmt.Sprintf("Volume %q has %s", volume.Name, has)
	}
	return ""
}

// A step reads a Volume, moves it on if it can, and says what is still awaited, or "" for nothing.
type step func(ctx context.Context) (awaited string, err error)

func (s *Service) drive(ctx context.Context, volume string, step step) error {
	return s.driveKind(ctx, v1alpha1.KindVolume, volume, step)
}

// driveKind locks an object and repeats a step until it awaits nothing. It gives up shortly before the
// caller does, so that the caller learns what was awaited.
func (s *Service) driveKind(ctx context.Context, kind, name string, step step) error {
	release, err := s.locks.Take(kind, name)
	if err != nil {
		return err
	}
	defer release()

	patience := longestWait
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)*9/10)
	}
	giveUp := time.After(patience)
	for began := time.Now(); ; {
		awaited, err := step(ctx)
		if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
			awaited = "another writer of the object"
		} else if err != nil || awaited == "" {
			return err
		}
		select {
		case <-time.After(min(10*time.Millisecond+time.Since(began)/8, time.Second)):
		case <-giveUp:
			return status.Errorf(codes.Unavailable, "%s %q: still waiting for %s. %s", kind, name, awaited, s.whereToLook(ctx, kind, name))
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

// whereToLook tells a silent operator from slow nodes: all that the nodes do is learnt through it.
func (s *Service) whereToLook(ctx context.Context, kind, name string) string {
	var object v1alpha1.Stored = &v1alpha1.Volume{}
	if kind != v1alpha1.KindVolume {
		object = &v1alpha1.Snapshot{}
	}
	if s.API.Get(ctx, client.ObjectKey{Name: name}, object) == nil && object.AsVolume().Status.ObservedGeneration < object.GetGeneration() {
		return "The operator has not reported on it: check that the orlop-operator pod runs"
	}
	return "`kubectl get storagenodes` shows the nodes' state"
}

// awaitedOf says what keeps a volume or a snapshot from being ready.
func awaitedOf(volume *v1alpha1.Volume) string {
	switch ready := meta.FindStatusCondition(volume.Status.Conditions, v1alpha1.ConditionReady); {
	case ready == nil:
		return "a storage node to store it"
	case ready.Status != metav1.ConditionTrue:
		return "a storage node to store it (" + ready.Message + ")"
	}
	return ""
}

func hasReason(volume *v1alpha1.Volume, reason string) (message string, has bool) {
	if ready := meta.FindStatusCondition(volume.Status.Conditions, v1alpha1.ConditionReady); ready != nil && ready.Reason == reason {
		return ready.Message, true
	}
	return "", false
}

func isLate(volume *v1alpha1.Volume) bool {
	_, late := hasReason(volume, v1alpha1.ReasonLate)
	return late
}

// checkChangeable says why a volume's spec must stay as it is.
func checkChangeable(volume *v1alpha1.Volume) error {
	if volume.Spec.DeleteData {
		return status.Errorf(codes.NotFound, "Volume %q is being deleted", volume.Name)
	}
	// A change raises the generation, which would hide that the engines hold another spec.
	if message, older := hasReason(volume, v1alpha1.ReasonOlderThanData); older {
		return status.Error(codes.FailedPrecondition, message)
	}
	return nil
}

// formedCluster finds the one StorageCluster that has a shard map.
func (s *Service) formedCluster(ctx context.Context) (*v1alpha1.StorageCluster, error) {
	var clusters v1alpha1.StorageClusterList
	if err := s.API.List(ctx, &clusters); err != nil {
		return nil, fmt.Errorf("cannot list StorageClusters: %w", err)
	}
	reason := "there is no StorageCluster. Apply one that selects the drives to use"
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		if cluster.Status.ShardMap != "" {
			return cluster, nil
		}
		// A cluster without an id only stands aside for another.
		if i == 0 || cluster.Status.ID != "" {
			reason = fmt.Sprintf("StorageCluster %q has not formed yet", cluster.Name)
			if ready := meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
				reason += ": " + ready.Message
			}
		}
	}
	return nil, status.Error(codes.FailedPrecondition, reason)
}
