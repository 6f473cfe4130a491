package controller

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/assess"
	"orlop.io/orlop/operator/internal/resources"
)

// Some API servers let only those who may delete an object change its owner.
// +kubebuilder:rbac:groups=apps,namespace=orlop-system,resources=daemonsets,verbs=list;watch;create
// +kubebuilder:rbac:groups=apps,namespace=orlop-system,resources=daemonsets,resourceNames=orlop-node-agent,verbs=update;delete

// ensureDaemonSet returns the DaemonSet only if it needed no change.
func (r *clusterReconciler) ensureDaemonSet(ctx context.Context, seen *assess.Observed) (*appsv1.DaemonSet, error) {
	var drives v1alpha1.DriveList
	if err := r.List(ctx, &drives, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	have := &appsv1.DaemonSet{}
	err := r.Get(ctx, client.ObjectKey{Namespace: r.install.Namespace, Name: v1alpha1.NodePodName}, have)
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := r.List(ctx, &pods, append(r.nodePods(), client.UnsafeDisableDeepCopy)...); err != nil {
		return nil, err
	}
	seen.HasOnlyNewPods = (apierrors.IsNotFound(err) || !resources.HasOldFormat(&have.Spec.Template)) &&
		!slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return resources.HasOldFormat(&pod) })
	earlier := resources.MarksOf(have)
	seen.MayConvert = seen.Cluster.MayConvert() || earlier.MayConvert
	seen.SizeEngines(drives.Items, earlier.DefaultMemory)
	marks := resources.Marks{MayConvert: seen.MayConvert}
	if seen.Cluster.Spec.Memory == nil {
		marks.DefaultMemory = seen.Memory.Default
	}

	want := resources.DaemonSet(resources.WithMemory(seen.Cluster, seen.Memory.Bytes), seen.ClusterID, drives.Items, r.install)
	seen.PodRevision = want.Spec.Template.Annotations[resources.RevisionAnnotation]
	if apierrors.IsNotFound(err) {
		// Nothing here tells what format the drives have. Agents open no old ones without the order.
		marks.Write(want)
		return nil, client.IgnoreAlreadyExists(r.Create(ctx, want))
	}
	if seen.HoldsBack(have, want, drives.Items) {
		want.Spec, marks = have.Spec, earlier
	}
	// The server adds defaults, so equality cannot tell. The revision shows what the template dropped.
	if equality.Semantic.DeepDerivative(want.Spec, have.Spec) && equality.Semantic.DeepEqual(want.OwnerReferences, have.OwnerReferences) && marks == earlier {
		return have, nil
	}
	have.Spec, have.OwnerReferences = want.Spec, want.OwnerReferences
	marks.Write(have)
	return nil, ignoreStale(r.Update(ctx, have))
}

func (r *clusterReconciler) nodePods() []client.ListOption {
	return []client.ListOption{client.InNamespace(r.install.Namespace), client.MatchingLabels{v1alpha1.NameLabel: v1alpha1.NodePodName}}
}

// rollOut deletes at most one node pod, which the DaemonSet makes anew.
func (r *clusterReconciler) rollOut(ctx context.Context, seen *assess.Observed, set *appsv1.DaemonSet) error {
	if len(seen.Held) > 0 {
		return nil
	}
	var pods corev1.PodList
	if err := r.List(ctx, &pods, r.nodePods()...); err != nil {
		return err
	}
	// Until Kubernetes has seen the new template, it could make a pod from the old one.
	isWhole := set != nil && set.Status.ObservedGeneration == set.Generation && len(pods.Items) >= int(set.Status.DesiredNumberScheduled)
	next := seen.PlanRollout(pods.Items, isWhole)
	if next == nil {
		return nil
	}
	err := r.Delete(ctx, next, client.Preconditions{UID: &next.UID})
	if err == nil {
		r.events.Eventf(seen.Cluster, next, corev1.EventTypeNormal, "Restarting", "RollOut", "Node %q restarts with the new image or settings.", assess.NodeOf(next))
	}
	return ignoreStale(err)
}
