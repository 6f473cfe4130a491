package controller

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// cuts numbers a volume's cuts in the order in which their objects are made, so that calls at the same time
// do not make each other late. Forgetting a number costs at most another try.
type cuts struct {
	mutex sync.Mutex
	next  map[v1alpha1.ID]int32
}

func (c *cuts) create(ctx context.Context, api client.Client, objects ...v1alpha1.Stored) error {
	if len(objects) > 0 && objects[0].AsVolume().Spec.Origin != nil {
		c.mutex.Lock()
		defer c.mutex.Unlock()
	}
	for _, object := range objects {
		if origin := object.AsVolume().Spec.Origin; origin != nil && origin.Kind == v1alpha1.KindVolume {
			if c.next == nil {
				c.next = map[v1alpha1.ID]int32{}
			}
			origin.Cut = max(origin.Cut, c.next[origin.VolumeID])
			c.next[origin.VolumeID] = origin.Cut + 1
			object.SetAnnotations(labels.Merge(object.GetAnnotations(), map[string]string{uncheckedAnnotation: "true"}))
		}
		if err := api.Create(ctx, object); err != nil {
			return refusalOf(object, err)
		}
	}
	return nil
}

func (c *cuts) forget(volume v1alpha1.ID) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	delete(c.next, volume)
}
