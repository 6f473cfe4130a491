package controller

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/assess"
	"orlop.io/orlop/operator/internal/resources"
)

// +kubebuilder:rbac:groups="",namespace=orlop-system,resources=secrets,verbs=get;create;delete
// +kubebuilder:rbac:groups=storage.k8s.io,resources=storageclasses,verbs=list;watch;create

// ensureIdentity finds the cluster's id. It makes an id and a key only when nothing shows that
// the cluster ever had them, and a key alone for a cluster that is to be adopted.
func (r *clusterReconciler) ensureIdentity(ctx context.Context, seen *assess.Observed) error {
	cluster := seen.Cluster
	seen.ClusterID = cluster.Status.ID
	if seen.Map != nil {
		seen.ClusterID = seen.Map.Spec.ClusterID
	}

	secret := &corev1.Secret{}
	key := client.ObjectKey{Namespace: r.install.Namespace, Name: v1alpha1.SecretName(cluster.Name)}
	err := r.Get(ctx, key, secret)
	adopting := cluster.Spec.Adopt != "" && !seen.HasFormed()
	found := err == nil
	if adopting && found && string(secret.Data[v1alpha1.SecretIDField]) != cluster.Spec.Adopt {
		// It is of a cluster that never formed, and it is immutable.
		if err = r.Delete(ctx, secret, client.Preconditions{UID: &secret.UID}); err != nil {
			return err
		}
		found = false
	}
	if !found && client.IgnoreNotFound(err) == nil && (seen.ClusterID == "" || adopting) {
		secret = resources.Secret(cluster, r.install.Namespace)
		err = r.Create(ctx, secret)
	}
	if client.IgnoreNotFound(err) != nil || err != nil && seen.ClusterID == "" {
		return err
	}

	id := string(secret.Data[v1alpha1.SecretIDField])
	if seen.ClusterID = cmp.Or(seen.ClusterID, id); adopting {
		seen.ClusterID = cluster.Spec.Adopt
	}
	if id == "" || id != seen.ClusterID || len(secret.Data[v1alpha1.SecretKeyField]) < 16 {
		seen.Faults = append(seen.Faults, assess.Problemf("SecretMissing",
			"StorageCluster %q: Secret %q does not hold the key of cluster %q. Restore it from a backup, or make it with the fields id and key from /var/lib/orlop/open.json on a storage node.",
			cluster.Name, key, seen.ClusterID))
		return nil
	}
	return r.ensureQueryToken(ctx, resources.QuerySecret(cluster, secret))
}

func (r *clusterReconciler) ensureQueryToken(ctx context.Context, want *corev1.Secret) error {
	have := &corev1.Secret{}
	err := r.Get(ctx, client.ObjectKeyFromObject(want), have)
	if err == nil {
		if equality.Semantic.DeepEqual(have.Data, want.Data) {
			return nil
		}
		err = r.Delete(ctx, have)
	}
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	return r.Create(ctx, want)
}

// ensureStorageClass leaves an existing class alone, so that users can mark it as the default or
// bring their own.
func (r *clusterReconciler) ensureStorageClass(ctx context.Context, seen *assess.Observed) error {
	want, have := resources.StorageClass(seen.Cluster), &storagev1.StorageClass{}
	err := r.Get(ctx, client.ObjectKeyFromObject(want), have)
	if apierrors.IsNotFound(err) {
		return client.IgnoreAlreadyExists(r.Create(ctx, want))
	}
	if err == nil && have.Provisioner != want.Provisioner {
		seen.Faults = append(seen.Faults, assess.Problemf("StorageClassTaken",
			"StorageClass %q belongs to the provisioner %q. Delete it, or make a class of another name with the provisioner %q.",
			have.Name, have.Provisioner, want.Provisioner))
	}
	return err
}
