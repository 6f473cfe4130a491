// Package controller holds the operator's reconcilers.
package controller

import (
	"context"
	"errors"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

// For leader election.
// +kubebuilder:rbac:groups=coordination.k8s.io,namespace=orlop-system,resources=leases,verbs=create
// +kubebuilder:rbac:groups=coordination.k8s.io,namespace=orlop-system,resources=leases,resourceNames=orlop-operator,verbs=get;update

// LeaseName names the lease of the operator that acts.
const LeaseName = "orlop-operator"

// NewManager completes the options, and makes a manager that runs the reconcilers.
func NewManager(ctx context.Context, config *rest.Config, options manager.Options, install resources.Install) (manager.Manager, error) {
	options.Scheme = runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(options.Scheme), v1alpha1.AddToScheme(options.Scheme)); err != nil {
		return nil, err
	}
	guards, err := labels.Parse(resources.GuardLabel)
	if err != nil {
		return nil, err
	}
	own := map[string]cache.Config{install.Namespace: {}}
	options.Cache = cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&appsv1.DaemonSet{}:             {Namespaces: own},
			&corev1.Pod{}:                   {Namespaces: maps.Clone(own), Label: labels.SelectorFromSet(resources.Labels())},
			&policyv1.PodDisruptionBudget{}: {Namespaces: maps.Clone(own), Label: guards},
			&storagev1.CSIStorageCapacity{}: {Namespaces: maps.Clone(own), Label: labels.SelectorFromSet(resources.Labels())},
			&corev1.Node{}:                  {Transform: slimNode},
		},
	}
	// Caching Secrets would need the right to list them.
	options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}

	secrets := &servingSecrets{namespace: install.Namespace}
	secrets.secure(&options.Metrics)

	mgr, err := manager.New(config, options)
	if err != nil {
		return nil, err
	}
	secrets.Client = mgr.GetClient()
	return mgr, errors.Join(
		setUpClusters(mgr, install),
		setUpVolumes(ctx, mgr, &v1alpha1.Volume{}, &v1alpha1.VolumeList{}),
		setUpVolumes(ctx, mgr, &v1alpha1.Snapshot{}, &v1alpha1.SnapshotList{}),
		setUpAttachments(ctx, mgr),
		setUpFailover(ctx, mgr),
		setUpShutdowns(mgr),
		setUpRollbacks(mgr),
		setUpProfiles(mgr),
		setUpAutoscalers(mgr),
		mgr.Add(snapshotClassDefaults{mgr.GetClient()}),
		setUpClaims(ctx, mgr),
		mgr.Add(&prober{Client: mgr.GetClient()}),
		mgr.Add(&meter{Client: mgr.GetClient(), namespace: install.Namespace}),
		mgr.Add(secrets),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("ping", healthz.Ping),
	)
}

// slimNode keeps the operator small in a large Kubernetes cluster.
func slimNode(object any) (any, error) {
	if node, ok := object.(*corev1.Node); ok {
		node.ManagedFields = nil
		maps.DeleteFunc(node.Status.Allocatable, func(name corev1.ResourceName, _ resource.Quantity) bool {
			return name != corev1.ResourceMemory && name != resources.Hugepages
		})
		node.Status = corev1.NodeStatus{Conditions: node.Status.Conditions, VolumesInUse: node.Status.VolumesInUse, Allocatable: node.Status.Allocatable}
	}
	return object, nil
}

// ignoreStale drops an error that comes of a lagging cache, whose next event starts another pass.
func ignoreStale(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
