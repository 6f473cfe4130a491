// Package volumes reads Volume and Snapshot objects for the CSI services.
package volumes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/volumeid"
)

// The keys of a publish context.
const (
	ContextNQN = "nqn"
	// ContextTicket is the attachment's half of its key, in hex. It is of no use without the other.
	ContextTicket = "ticket"
)

// Get reads a volume by its CSI id. The error's code is NotFound if there is none.
func Get(ctx context.Context, api client.Reader, id string) (*v1alpha1.Volume, error) {
	return get(ctx, api, v1alpha1.KindVolume, id, &v1alpha1.Volume{})
}

// GetSnapshot does the same for a snapshot.
func GetSnapshot(ctx context.Context, api client.Reader, id string) (*v1alpha1.Snapshot, error) {
	return get(ctx, api, v1alpha1.KindSnapshot, id, &v1alpha1.Snapshot{})
}

func get[T client.Object](ctx context.Context, api client.Reader, kind, id string, object T) (none T, err error) {
	noun := strings.ToLower(kind)
	if !volumeid.Valid(id) {
		return none, status.Errorf(codes.NotFound, "%q is not a %s's id, which is an object name of at most %d characters", id, noun, volumeid.MaxLength)
	}
	if err := api.Get(ctx, client.ObjectKey{Name: id}, object); apierrors.IsNotFound(err) {
		return none, status.Errorf(codes.NotFound, "%s %q does not exist. `kubectl get %ss.orlop.io` lists those that do", kind, id, noun)
	} else if err != nil {
		return none, fmt.Errorf("cannot read %s %q: %w", kind, id, err)
	}
	return object, nil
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
