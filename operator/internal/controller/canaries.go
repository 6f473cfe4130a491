package controller

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/operator/internal/assess"
	"orlop.io/orlop/operator/internal/resources"
)

// On a budget, it names the canary pod that the node was given. Only then does the lack of that pod show a drain.
const canaryAnnotation = "orlop.io/canary"

func (g *guardObjects) hasLostCanary(node string) bool {
	budget, pod := g.budgets[resources.GuardName(node)], g.pods[resources.CanaryName(node)]
	return budget != nil && budget.Annotations[canaryAnnotation] != "" && (pod == nil || pod.DeletionTimestamp != nil)
}

// placeCanary gives a node its canary pod, unless a drain has evicted that. It returns false while the node has none
// for another cause, or one that is to be replaced.
func (r *clusterReconciler) placeCanary(ctx context.Context, seen *assess.Observed, node string, have *guardObjects) (isPlaced bool, err error) {
	if have.hasLostCanary(node) {
		// The cache can show a drain's eviction before its cordon.
		var live corev1.NodeList
		err := r.live.List(ctx, &live, client.MatchingFields{"metadata.name": node})
		if err != nil || len(live.Items) > 0 && assess.IsDraining(&live.Items[0]) {
			return true, err
		}
	}
	pod := have.pods[resources.CanaryName(node)]
	if pod == nil {
		err := client.IgnoreAlreadyExists(r.Create(ctx, resources.CanaryPod(seen.Cluster, node, r.install)))
		return err == nil, err
	}
	// A drain that has listed this pod would miss its successor.
	isReplaced := r.isBroken(pod) && isSettled(pod) && !slices.Contains(seen.Undrained, node)
	return pod.DeletionTimestamp == nil && !isReplaced, nil
}
