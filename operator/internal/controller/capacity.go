package controller

import (
	"context"
	"errors"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/capacity"
	"orlop.io/orlop/operator/internal/resources"
)

// +kubebuilder:rbac:groups=storage.k8s.io,namespace=orlop-system,resources=csistoragecapacities,verbs=list;watch;create;update;delete

// publishCapacity keeps the CSIStorageCapacity objects of every class that Orlop provisions.
func (r *clusterReconciler) publishCapacity(ctx context.Context, pool *capacity.Pool) error {
	var classes storagev1.StorageClassList
	var published storagev1.CSIStorageCapacityList
	if err := errors.Join(r.List(ctx, &classes), r.List(ctx, &published)); err != nil {
		return err
	}
	wanted := map[string]*storagev1.CSIStorageCapacity{}
	for i := range classes.Items {
		if class := &classes.Items[i]; class.Provisioner == v1alpha1.CSIDriverName {
			for _, object := range resources.Capacities(class, pool, r.install.Namespace) {
				wanted[object.Name] = object
			}
		}
	}
	var err error
	for i := range published.Items {
		have := &published.Items[i]
		want := wanted[have.Name]
		delete(wanted, have.Name)
		if want == nil {
			err = errors.Join(err, client.IgnoreNotFound(r.Delete(ctx, have)))
		} else if !equality.Semantic.DeepEqual(have.Capacity, want.Capacity) || !equality.Semantic.DeepEqual(have.MaximumVolumeSize, want.MaximumVolumeSize) {
			have.Capacity, have.MaximumVolumeSize = want.Capacity, want.MaximumVolumeSize
			err = errors.Join(err, ignoreStale(r.Update(ctx, have)))
		}
	}
	for _, want := range wanted {
		err = errors.Join(err, ignoreStale(r.Create(ctx, want)))
	}
	return err
}
