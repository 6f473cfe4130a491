// Package content records, on a Volume, whether it may be formatted. The record only moves forward,
// and it moves before the writes that it tells of.
package content

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// Annotation holds a Volume's State.
const Annotation = "orlop.io/content"

// State is what a volume is known to hold.
type State string

// The states, in their order.
const (
	// Blank has never been written.
	Blank State = "blank"
	// Formatting has been written by mkfs alone.
	Formatting State = "formatting"
	// Used may hold a user's data.
	Used State = "used"
)

var order = []State{Blank, Formatting, Used}

// Of reads the record. A volume without one, such as one whose object was rebuilt, counts as used.
func Of(volume *v1alpha1.Volume) State {
	if state := State(volume.Annotations[Annotation]); slices.Contains(order, state) {
		return state
	}
	return Used
}

// Later is the one of two states that comes last.
func Later(a, b State) State { return order[max(slices.Index(order, a), slices.Index(order, b))] }

// Advance moves the record to a state, and fails if it is already past that.
func Advance(ctx context.Context, api client.Client, volume *v1alpha1.Volume, to State) error {
	if Of(volume) == Used && to == Used {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		current := &v1alpha1.Volume{}
		if err := api.Get(ctx, client.ObjectKeyFromObject(volume), current); err != nil {
			return err
		}
		switch from := Of(current); {
		case current.Spec.ID != volume.Spec.ID:
			return fmt.Errorf("another volume has taken the name %q", volume.Name)
		case from == to:
			return nil
		case slices.Index(order, from) > slices.Index(order, to):
			return fmt.Errorf("the volume's content is %s, so it cannot become %s", from, to)
		}
		patch := client.MergeFromWithOptions(current.DeepCopy(), client.MergeFromWithOptimisticLock{})
		metav1.SetMetaDataAnnotation(&current.ObjectMeta, Annotation, string(to))
		return api.Patch(ctx, current, patch)
	})
}
