package controller

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/capability"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/internal/volumes"
	"orlop.io/orlop/internal/gateways"
	"orlop.io/orlop/internal/hostkey"
	"orlop.io/orlop/node-agent/query"
)

const awaitFence = "the storage nodes to fence the host that was detached"

// ControllerPublishVolume admits a node to a volume, and returns when a gateway serves it.
func (s *Service) ControllerPublishVolume(ctx context.Context, request *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	host := request.GetNodeId()
	if err := server.Require("volume id", request.GetVolumeId()); err != nil {
		return nil, err
	}
	if err := server.Require("node id", host); err != nil {
		return nil, err
	}
	if err := capability.Check(request.GetVolumeCapability()); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}

	response := &csi.ControllerPublishVolumeResponse{}
	err := s.drive(ctx, request.GetVolumeId(), func(ctx context.Context) (string, error) {
		volume, err := volumes.Get(ctx, s.API, request.GetVolumeId())
		if err != nil {
			return "", err
		}
		attachment, state := volumes.Attachment(volume, host)
		switch {
		case attachment == nil:
			return s.attach(ctx, volume, host, request.GetVolumeCapability())
		case !state.Ready:
			return fmt.Sprintf("one of the storage nodes %q to export it", attachment.GatewayNodes()), nil
		}
		response.PublishContext = map[string]string{volumes.ContextNQN: attachment.NQN}
		if attachment.Protection() != v1alpha1.ProtectionNone {
			response.PublishContext[volumes.ContextTicket], err = s.ticket(ctx, attachment)
		}
		return "", err
	})
	if err != nil {
		return nil, err
	}
	return response, nil
}

func (s *Service) attach(ctx context.Context, volume *v1alpha1.Volume, host string, use *csi.VolumeCapability) (string, error) {
	if err := s.checkHost(ctx, host); err != nil {
		return "", err
	}
	// A filesystem's first reader writes once, and alone.
	pinned, mustSeal := volume.Spec.Pinned, capability.ReadOnlyMany(use) && use.GetMount() != nil && !content.IsSealed(volume)
	switch refusal := checkChangeable(volume); {
	case refusal != nil:
		return "", refusal
	case volume.AwaitsCut():
		return "the storage nodes to take it from its origin", nil
	case len(volume.Spec.Attachments) >= v1alpha1.MaxAttachments:
		return "", status.Errorf(codes.ResourceExhausted, "Volume %q is attached to %d nodes, which is the limit. Stop its pods on one of them", volume.Name, v1alpha1.MaxAttachments)
	case len(volume.Spec.Attachments) > 0 && !capability.Shared(use) || isExclusive(volume):
		return "", status.Errorf(codes.FailedPrecondition, "Volume %q is attached to node %q, and serves one node at a time. Stop the pod there first",
			volume.Name, volume.Spec.Attachments[0].Host)
	case pinned != nil && pinned.Node != host && host != s.TestHost:
		return "", status.Errorf(codes.FailedPrecondition, "Volume %q has one copy, on node %q. Run its pod there", volume.Name, pinned.Node)
	case mustSeal && len(volume.Spec.Attachments) > 0:
		// Readers that waited here would keep the volume's lock from that node's own calls.
		return "", status.Errorf(codes.Unavailable, "Volume %q is waiting for node %q to replay its filesystem's journal", volume.Name, volume.Spec.Attachments[0].Host)
	case !fenced(volume):
		return awaitFence, nil
	}
	cluster, err := s.formedCluster(ctx)
	if err != nil {
		return "", err
	}
	if cluster.Name != volume.Spec.Cluster || volume.Status.ClusterID != "" && volume.Status.ClusterID != cluster.Status.ID {
		return "", status.Errorf(codes.FailedPrecondition, "Volume %q is on the drives of StorageCluster %q (id %s), but the one that runs is %q (id %s). Bring the first one back",
			volume.Name, volume.Spec.Cluster, volume.Status.ClusterID, cluster.Name, cluster.Status.ID)
	}
	if !slices.ContainsFunc(cluster.Status.Nodes, func(node v1alpha1.ClusterNode) bool { return node.Up }) {
		return "a storage node to come up", nil
	}

	volume.Spec.AttachEpoch++
	attachment := v1alpha1.Attachment{
		Epoch:    volume.Spec.AttachEpoch,
		Host:     host,
		HostNQN:  nqn.Host(host),
		NQN:      nqn.Subsystem(volume.Name, string(volume.Spec.ID), volume.Spec.AttachEpoch),
		Gateways: gateways.Choose(cluster.Status.Nodes, volume.Spec.ID, host),
		Shared:   capability.Shared(use),
		ReadOnly: capability.ReadOnlyMany(use) && !mustSeal,
		AnyPath:  host == s.TestHost,
	}
	if awaited, err := s.protect(ctx, &attachment, volume, cluster); awaited != "" || err != nil {
		return awaited, err
	}
	if pinned != nil {
		attachment.Gateways = []string{pinned.Node}
	}
	if !attachment.ReadOnly {
		delete(volume.Annotations, content.SealedAnnotation)
	}
	volume.Spec.Attachments = append(volume.Spec.Attachments, attachment)
	if use.GetBlock() != nil {
		metav1.SetMetaDataAnnotation(&volume.ObjectMeta, content.Annotation, string(content.Used))
	}
	return "a storage node to export it", s.API.Update(ctx, volume)
}

func (s *Service) checkHost(ctx context.Context, host string) error {
	if host == s.TestHost {
		return nil
	}
	if len(validation.IsDNS1123Subdomain(host)) == 0 {
		node := &metav1.PartialObjectMetadata{}
		node.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Node"))
		if err := s.API.Get(ctx, client.ObjectKey{Name: host}, node); !apierrors.IsNotFound(err) {
			return err
		}
	}
	return status.Errorf(codes.NotFound, "Node %q does not exist", host)
}

func (s *Service) ticket(ctx context.Context, attachment *v1alpha1.Attachment) (string, error) {
	secret := &corev1.Secret{}
	if err := s.API.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: query.SecretName}, secret); client.IgnoreNotFound(err) != nil {
		return "", err
	}
	tickets := secret.Data[hostkey.TicketsField]
	if len(tickets) == 0 {
		return "", status.Errorf(codes.Unavailable, "the operator has not written the Secret %s yet, which keys come from. If this lasts, check its pod", query.SecretName)
	}
	return hex.EncodeToString(hostkey.Ticket(tickets, attachment.NQN)), nil
}

// ControllerUnpublishVolume detaches a node, or all nodes if none is named. It asks nothing of the
// node, which may still be writing, and returns when none of its writes can land any more.
func (s *Service) ControllerUnpublishVolume(ctx context.Context, request *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if err := server.Require("volume id", request.GetVolumeId()); err != nil {
		return nil, err
	}
	leaves := func(a v1alpha1.Attachment) bool { return request.GetNodeId() == "" || a.Host == request.GetNodeId() }
	err := s.drive(ctx, request.GetVolumeId(), func(ctx context.Context) (string, error) {
		volume, err := volumes.Get(ctx, s.API, request.GetVolumeId())
		switch {
		case status.Code(err) == codes.NotFound:
			return "", nil
		case err != nil:
			return "", err
		}
		// The engines may admit other hosts than this object lists. A change would raise its generation to theirs, which
		// passes for a fence, or beyond, which overwrites their spec. Adoption fences every host instead.
		if message, older := hasReason(volume, v1alpha1.ReasonOlderThanData); older {
			return "", status.Error(codes.FailedPrecondition, message)
		}
		switch {
		case slices.ContainsFunc(volume.Spec.Attachments, leaves):
			volume.Spec.Attachments = slices.DeleteFunc(volume.Spec.Attachments, leaves)
			return awaitFence, s.API.Update(ctx, volume)
		case isExclusive(volume) || fenced(volume):
			// Another host is attached only after the fence.
			return "", nil
		default:
			return awaitFence, nil
		}
	})
	if err != nil {
		return nil, err
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

func isExclusive(volume *v1alpha1.Volume) bool {
	return slices.ContainsFunc(volume.Spec.Attachments, func(a v1alpha1.Attachment) bool { return !a.Shared })
}

// fenced says that no write of a removed attachment can still land.
func fenced(volume *v1alpha1.Volume) bool {
	return volume.Spec.AttachEpoch == 0 || volume.Status.FencedGeneration >= volume.Generation
}
