package content

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// SealedAnnotation says that a volume's filesystem has no journal to replay, so that nodes can read it
// without writing. It goes when a writer is attached.
const SealedAnnotation = "orlop.io/sealed"

// IsSealed reads the record.
func IsSealed(volume *v1alpha1.Volume) bool { return volume.Annotations[SealedAnnotation] == "true" }

// Seal records a clean unmount. It fails if the attachments have changed since the volume was read.
func Seal(ctx context.Context, api client.Client, volume *v1alpha1.Volume) error {
	current := &v1alpha1.Volume{}
	if err := api.Get(ctx, client.ObjectKeyFromObject(volume), current); err != nil {
		return err
	}
	if current.UID != volume.UID || current.Spec.AttachEpoch != volume.Spec.AttachEpoch {
		return errAttachedAgain
	}
	patch := client.MergeFromWithOptions(current.DeepCopy(), client.MergeFromWithOptimisticLock{})
	metav1.SetMetaDataAnnotation(&current.ObjectMeta, SealedAnnotation, "true")
	return api.Patch(ctx, current, patch)
}

var errAttachedAgain = errors.New("it has been attached again meanwhile")
