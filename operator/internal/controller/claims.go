package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/view"
)

// +kubebuilder:rbac:groups="",resources=persistentvolumes,verbs=list;watch
// +kubebuilder:rbac:groups=orlop.io,resources=volumes,verbs=patch

// The PersistentVolumes that have a claim, by the name of their Volume.
const claimedIndex = "claimed"

// claimReconciler keeps a Volume's spec.claim that of its PersistentVolume, which can pass to another claim once it is
// retained. Metrics and events take the name from there, and engines store it for adoption.
type claimReconciler struct{ client.Client }

func claimedVolumes(object client.Object) []string {
	if volume, _ := view.ClaimOf(object.(*corev1.PersistentVolume)); volume != "" {
		return []string{volume}
	}
	return nil
}

func setUpClaims(ctx context.Context, mgr manager.Manager) error {
	volumeOf := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) (requests []reconcile.Request) {
		for _, name := range claimedVolumes(object) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Name: name}})
		}
		return requests
	})
	return errors.Join(
		mgr.GetFieldIndexer().IndexField(ctx, &corev1.PersistentVolume{}, claimedIndex, claimedVolumes),
		builder.ControllerManagedBy(mgr).Named("claim").
			For(&v1alpha1.Volume{}).
			Watches(&corev1.PersistentVolume{}, volumeOf).
			Complete(&claimReconciler{mgr.GetClient()}))
}

func (r *claimReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var persistent corev1.PersistentVolumeList
	volume, err := getOrNil[v1alpha1.Volume](ctx, r, request.Name)
	if err = errors.Join(err, r.List(ctx, &persistent, client.MatchingFields{claimedIndex: request.Name})); err != nil || volume == nil || len(persistent.Items) == 0 {
		return reconcile.Result{}, err
	}
	// Of several that were made by hand for one volume, the oldest counts.
	oldest := slices.MinFunc(persistent.Items, func(a, b corev1.PersistentVolume) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	_, claim := view.ClaimOf(&oldest)
	before := volume.DeepCopy()
	volume.Spec.Claim.Namespace, volume.Spec.Claim.Name = claim.Namespace, claim.Name
	// An object that is older than its data is not ready, and must not catch up with the revision that the engines hold.
	ready := volume.Status.ObservedGeneration == volume.Generation && meta.IsStatusConditionTrue(volume.Status.Conditions, v1alpha1.ConditionReady)
	if volume.Spec.Claim == before.Spec.Claim || !ready {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, ignoreStale(r.Patch(ctx, volume, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})))
}
