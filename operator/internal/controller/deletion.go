package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/assess"
)

// +kubebuilder:rbac:groups=orlop.io,resources=storageclusters,verbs=patch

// holdWhileUsed keeps the finalizer on exactly while there are volumes. So an empty cluster can be deleted
// with no operator. Nothing may be made for a cluster that is going, even after an error.
func (r *clusterReconciler) holdWhileUsed(ctx context.Context, seen *assess.Observed) (going bool, err error) {
	var snapshots v1alpha1.SnapshotList
	if err := r.List(ctx, &snapshots, client.UnsafeDisableDeepCopy); err != nil {
		return !seen.Cluster.DeletionTimestamp.IsZero(), err
	}
	cluster, stored := seen.Cluster, slices.Clone(seen.Volumes)
	for i := range snapshots.Items {
		stored = append(stored, *snapshots.Items[i].AsVolume())
	}
	stored = slices.DeleteFunc(stored, func(v v1alpha1.Volume) bool {
		return v.Spec.Cluster != cluster.Name || v.Status.ClusterID != "" && v.Status.ClusterID != cluster.Status.ID
	})

	next, isDeleted := cluster.DeepCopy(), !cluster.DeletionTimestamp.IsZero()
	switch {
	case len(stored) > 0 && isDeleted:
		first := slices.MinFunc(stored, func(a, b v1alpha1.Volume) int { return strings.Compare(a.Name, b.Name) })
		example := first.Title()
		if claim := first.Spec.Claim; claim.Name != "" {
			example = fmt.Sprintf("the claim %s/%s", claim.Namespace, claim.Name)
		}
		seen.Faults = append(seen.Faults, assess.Problemf("DeletionWaits",
			"StorageCluster %q is being deleted, but serves on while it has volumes or snapshots. It has %d, such as %s. Delete them, or see docs/removal.md to keep their data.",
			cluster.Name, len(stored), example))
		return false, nil
	case len(stored) > 0:
		if !controllerutil.AddFinalizer(next, v1alpha1.VolumesFinalizer) {
			return false, nil
		}
	case !controllerutil.RemoveFinalizer(next, v1alpha1.VolumesFinalizer):
		return isDeleted, nil
	default:
		if err := r.releaseDaemonSet(ctx, cluster); client.IgnoreNotFound(err) != nil {
			return isDeleted, err
		}
	}
	err = r.Patch(ctx, next, client.MergeFromWithOptions(cluster, client.MergeFromWithOptimisticLock{}))
	if err == nil {
		*cluster = *next
	}
	return isDeleted, err
}

// releaseDaemonSet comes before the finalizer's removal. The set has had no owner, so nothing else would take it away.
func (r *clusterReconciler) releaseDaemonSet(ctx context.Context, cluster *v1alpha1.StorageCluster) error {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: r.install.Namespace, Name: v1alpha1.NodePodName}}
	if !cluster.DeletionTimestamp.IsZero() {
		return r.Delete(ctx, set)
	}
	if err := r.Get(ctx, client.ObjectKeyFromObject(set), set); err != nil {
		return err
	}
	set.OwnerReferences = v1alpha1.OwnedBy("StorageCluster", cluster)
	return r.Update(ctx, set)
}
