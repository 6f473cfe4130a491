// Package volumes reads Volume objects for the CSI services.
package volumes

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/volumeid"
)

// The keys of a publish context.
const (
	ContextNQN     = "nqn"
	ContextHostNQN = "hostNqn"
	// ContextPaths is a JSON array of objects with a node, an address and a port.
	ContextPaths = "paths"
)

// Get reads a volume by its CSI id. The error's code is NotFound if there is none.
func Get(ctx context.Context, api client.Reader, id string) (*v1alpha1.Volume, error) {
	if !volumeid.Valid(id) {
		return nil, status.Errorf(codes.NotFound, "%q is not a volume's id, which is an object name of at most %d characters", id, volumeid.MaxLength)
	}
	volume := &v1alpha1.Volume{}
	if err := api.Get(ctx, client.ObjectKey{Name: id}, volume); apierrors.IsNotFound(err) {
		return nil, status.Errorf(codes.NotFound, "Volume %q does not exist. `kubectl get volumes.orlop.io` lists those that do", id)
	} else if err != nil {
		return nil, fmt.Errorf("cannot read Volume %q: %w", id, err)
	}
	return volume, nil
}

// Attachment finds a host's attachment, or nil. Its status is empty until the operator reports it.
func Attachment(volume *v1alpha1.Volume, host string) (*v1alpha1.Attachment, v1alpha1.AttachmentStatus) {
	index := slices.IndexFunc(volume.Spec.Attachments, func(a v1alpha1.Attachment) bool { return a.Host == host })
	if index < 0 {
		return nil, v1alpha1.AttachmentStatus{}
	}
	attachment := &volume.Spec.Attachments[index]
	for _, state := range volume.Status.Attachments {
		if state.Epoch == attachment.Epoch {
			return attachment, state
		}
	}
	return attachment, v1alpha1.AttachmentStatus{}
}
