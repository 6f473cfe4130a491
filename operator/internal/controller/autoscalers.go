package controller

import (
	"context"
	"errors"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

// autoscalerReconciler tells Karpenter and Cluster Autoscaler to keep each node that holds copies.
// The guard pod is not enough: a node that is drained for a reboot has none, and looks unused.
type autoscalerReconciler struct{ client.Client }

func setUpAutoscalers(mgr manager.Manager) error {
	pass := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{{}} })
	return builder.ControllerManagedBy(mgr).Named("autoscalers").
		Watches(&corev1.Node{}, pass, onChange(func(a, b *corev1.Node) bool {
			return a.Labels[v1alpha1.MemberLabel] != b.Labels[v1alpha1.MemberLabel] || !maps.Equal(a.Annotations, b.Annotations)
		})).
		Watches(&v1alpha1.StorageCluster{}, pass, onChange(func(a, b *v1alpha1.StorageCluster) bool { return a.Status.ID != b.Status.ID })).
		Watches(&v1alpha1.ShardMap{}, pass, onChange(func(a, b *v1alpha1.ShardMap) bool { return a.Spec.ClusterID != b.Spec.ClusterID })).
		Complete(autoscalerReconciler{mgr.GetClient()})
}

func (r autoscalerReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var nodes corev1.NodeList
	var clusters v1alpha1.StorageClusterList
	var shardMaps v1alpha1.ShardMapList
	err := errors.Join(r.List(ctx, &nodes), r.List(ctx, &clusters), r.List(ctx, &shardMaps, client.UnsafeDisableDeepCopy))
	if err != nil {
		return reconcile.Result{}, err
	}
	// A map outlives its StorageCluster, as the data does, until the drives are wiped.
	ids := sets.New[string]()
	for i := range clusters.Items {
		ids.Insert(clusters.Items[i].Status.ID)
	}
	for i := range shardMaps.Items {
		ids.Insert(shardMaps.Items[i].Spec.ClusterID)
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		id, next := node.Labels[v1alpha1.MemberLabel], node.DeepCopy()
		next.Annotations = annotate(node.Annotations, resources.KeepNodeAnnotations, id != "" && ids.Has(id))
		if !maps.Equal(node.Annotations, next.Annotations) {
			patch := client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{})
			err = errors.Join(err, client.IgnoreNotFound(r.Patch(ctx, next, patch)))
		}
	}
	return reconcile.Result{}, err
}
