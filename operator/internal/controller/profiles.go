package controller

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
)

// +kubebuilder:rbac:groups=cdi.kubevirt.io,resources=storageprofiles,verbs=get;update

// CDI may be installed at any time, so its objects cannot be watched.
const profileInterval = 30 * time.Second

var storageProfile = schema.GroupVersionKind{Group: "cdi.kubevirt.io", Version: "v1beta1", Kind: "StorageProfile"}

// setUpProfiles fills in the blank StorageProfile that KubeVirt's CDI makes for each of Orlop's classes.
func setUpProfiles(mgr manager.Manager) error {
	api := mgr.GetClient()
	return builder.ControllerManagedBy(mgr).Named("storageprofile").For(&storagev1.StorageClass{}).
		Complete(reconcile.AsReconciler(api, profileFiller{api}))
}

type profileFiller struct{ client.Client }

func (f profileFiller) Reconcile(ctx context.Context, class *storagev1.StorageClass) (reconcile.Result, error) {
	if class.Provisioner != v1alpha1.CSIDriverName {
		return reconcile.Result{}, nil
	}
	later, profile := reconcile.Result{RequeueAfter: profileInterval}, &unstructured.Unstructured{}
	profile.SetGroupVersionKind(storageProfile)
	err := f.Get(ctx, client.ObjectKey{Name: class.Name}, profile)
	// What an administrator has written stays.
	if spec, _, _ := unstructured.NestedMap(profile.Object, "spec"); err == nil && len(spec) == 0 {
		profile.Object["spec"] = profileSpec(class)
		err = f.Update(ctx, profile)
	}
	if ignoreStale(err) != nil && !meta.IsNoMatchError(err) {
		return reconcile.Result{}, err
	}
	return later, nil
}

// profileSpec puts first what live migration needs.
func profileSpec(class *storagev1.StorageClass) map[string]any {
	set := func(access corev1.PersistentVolumeAccessMode, mode corev1.PersistentVolumeMode) any {
		return map[string]any{"accessModes": []any{string(access)}, "volumeMode": string(mode)}
	}
	sets := []any{
		set(corev1.ReadWriteMany, corev1.PersistentVolumeBlock),
		set(corev1.ReadWriteOnce, corev1.PersistentVolumeBlock),
		set(corev1.ReadWriteOnce, corev1.PersistentVolumeFilesystem),
	}
	if class.Parameters["replicationFactor"] == "1" {
		sets = sets[1:]
	}
	strategy := "csi-clone"
	// A clone has its source's copies, and the source is likely of another class.
	if class.Parameters["replicationFactor"] != "" {
		strategy = "copy"
	}
	return map[string]any{"claimPropertySets": sets, "cloneStrategy": strategy}
}
