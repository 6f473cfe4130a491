package controller

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/assess"
)

// +kubebuilder:rbac:groups=orlop.io,resources=shardmaps,verbs=update
// +kubebuilder:rbac:groups="",resources=nodes,verbs=patch

// replan brings the map's members, plan and status up to date. What it stores becomes seen.Map.
func (r *clusterReconciler) replan(ctx context.Context, seen *assess.Observed) error {
	if spec := seen.NextMap(); !equality.Semantic.DeepEqual(spec, seen.Map.Spec) {
		next := seen.Map.DeepCopy()
		next.Spec = spec
		if err := r.Update(ctx, next); err != nil {
			return err
		}
		for _, member := range next.Spec.Members {
			if was, is := seen.Map.Spec.IsHome(member.Store), next.Spec.IsHome(member.Store); is && !was {
				r.events.Eventf(seen.Cluster, next, corev1.EventTypeNormal, "StoreAdded", "Plan", "Node %q gets copies, in store %s.", member.Node, member.Store)
			} else if was && !is {
				r.events.Eventf(seen.Cluster, next, corev1.EventTypeNormal, "StoreReplaced", "Plan", "Node %q: other stores take the copies of store %s.", member.Node, member.Store)
			}
		}
		seen.Map = next
	}
	seen.Follow(r.resyncs[seen.Map.Name])
	r.resyncs[seen.Map.Name] = seen.Resyncs
	if status := seen.MapStatus(); !equality.Semantic.DeepEqual(status, seen.Map.Status) {
		seen.Map.Status = status
		return r.Status().Update(ctx, seen.Map.DeepCopy())
	}
	return nil
}

// labelMembers marks the nodes that hold copies, ahead of any change that would take their pods away.
func (r *clusterReconciler) labelMembers(ctx context.Context, seen *assess.Observed) error {
	var err error
	for i := range seen.Nodes {
		node := &seen.Nodes[i]
		needed := seen.NeedsPod(node.Name)
		if needed == (node.Labels[v1alpha1.MemberLabel] == seen.ClusterID) {
			continue
		}
		value := "null"
		if needed {
			value = strconv.Quote(seen.ClusterID)
		}
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, v1alpha1.MemberLabel, value)
		err = errors.Join(err, client.IgnoreNotFound(r.Patch(ctx, node.DeepCopy(), client.RawPatch(types.MergePatchType, patch))))
	}
	return err
}
