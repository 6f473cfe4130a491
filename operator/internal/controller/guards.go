package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/assess"
	"orlop.io/orlop/operator/internal/resources"
)

// +kubebuilder:rbac:groups="",namespace=orlop-system,resources=pods,verbs=list;watch;create;delete
// +kubebuilder:rbac:groups=policy,namespace=orlop-system,resources=poddisruptionbudgets,verbs=list;watch;create;update;delete

const (
	// On a budget, it names the node whose drain was let pass. It is written before the pod goes.
	passedAnnotation = "orlop.io/drain-passed"
	// On a budget, it says what the drain waits for.
	waitsAnnotation = "orlop.io/drain-waits"
)

// ensureGuards gives each node with copies a budget, and a pod unless it is cordoned and may be drained.
func (r *clusterReconciler) ensureGuards(ctx context.Context, seen *assess.Observed) error {
	// A cache could hide the last pass's decision, and two drains would pass.
	var reader client.Reader = r
	if seen.Cordoned() {
		reader = r.live
	}
	var budgetList policyv1.PodDisruptionBudgetList
	var podList, nodePods corev1.PodList
	guards := []client.ListOption{client.InNamespace(r.install.Namespace), client.HasLabels{resources.GuardLabel}}
	if err := errors.Join(reader.List(ctx, &budgetList, guards...), r.List(ctx, &podList, guards...), reader.List(ctx, &nodePods, r.nodePods()...)); err != nil {
		return err
	}
	for i := range nodePods.Items {
		if pod := &nodePods.Items[i]; pod.DeletionTimestamp != nil {
			seen.Restarting = append(seen.Restarting, pod.Spec.NodeName)
		}
	}
	budgets, pods, passed := map[string]*policyv1.PodDisruptionBudget{}, map[string]*corev1.Pod{}, sets.New[string]()
	for i := range budgetList.Items {
		budgets[budgetList.Items[i].Name] = &budgetList.Items[i]
		passed.Insert(budgetList.Items[i].Annotations[passedAnnotation])
	}
	for i := range podList.Items {
		pods[podList.Items[i].Name] = &podList.Items[i]
	}

	if err := r.findOccupied(ctx, seen, passed); err != nil {
		return err
	}
	seen.PlaceGuards(passed)
	var failures error
	isStored := true
	for _, guard := range seen.Guards {
		name := resources.GuardName(guard.Node)
		err := r.ensureBudget(ctx, seen.Cluster, guard, budgets[name], pods[name])
		if isStored = isStored && (err == nil || !guard.HandsOver); err == nil {
			err = r.ensureGuardPod(ctx, seen.Cluster, guard, pods[name])
		}
		failures = errors.Join(failures, ignoreStale(err))
		delete(budgets, name)
		delete(pods, name)
	}
	// An order follows the record of its drain, or a later pass could let another node go in its place.
	if isStored {
		failures = errors.Join(failures, r.orderHandOvers(ctx, seen))
	}
	for _, budget := range budgets {
		failures = errors.Join(failures, ignoreStale(r.Delete(ctx, budget)))
	}
	for _, pod := range pods {
		failures = errors.Join(failures, ignoreStale(r.Delete(ctx, pod)))
	}
	return failures
}

// findOccupied tells a cordon from a drain, of which Kubernetes keeps no other record than that the pods go.
func (r *clusterReconciler) findOccupied(ctx context.Context, seen *assess.Observed, passed sets.Set[string]) error {
	for i := range seen.Nodes {
		node := &seen.Nodes[i]
		if !node.Spec.Unschedulable || passed.Has(node.Name) || !seen.NeedsPod(node.Name) {
			continue
		}
		// This is asked every few seconds, and the API server's cache has an index by node.
		var pods corev1.PodList
		cached := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}}
		if err := r.live.List(ctx, &pods, cached, client.MatchingFields{"spec.nodeName": node.Name}); err != nil {
			return err
		}
		if slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return assess.AwaitsEviction(&pod) }) {
			seen.Occupied = append(seen.Occupied, node.Name)
		}
	}
	return nil
}

// orderHandOvers tells the agents, which watch the maps.
func (r *clusterReconciler) orderHandOvers(ctx context.Context, seen *assess.Observed) (failures error) {
	nodes := seen.HandingOver()
	for _, view := range seen.Maps() {
		if !slices.Equal(view.Map.Status.HandingOver, nodes) {
			view.Map.Status.HandingOver = nodes
			failures = errors.Join(failures, ignoreStale(r.Status().Update(ctx, view.Map.DeepCopy())))
		}
	}
	return failures
}

func (r *clusterReconciler) ensureBudget(ctx context.Context, cluster *v1alpha1.StorageCluster, guard assess.Guard, have *policyv1.PodDisruptionBudget, pod *corev1.Pod) error {
	budget, passed := have, ""
	if have == nil {
		budget = resources.GuardBudget(cluster, guard.Node, r.install)
	}
	if guard.Passed {
		passed = guard.Node
	}
	if have != nil && have.Annotations[passedAnnotation] == passed && have.Annotations[waitsAnnotation] == guard.Waits {
		return nil
	}
	if guard.Waits == "" && guard.Stalls != "" {
		r.events.Eventf(cluster, budget, corev1.EventTypeWarning, "DrainStallsWrites", "Guard", "%s", v1alpha1.EventNote(guard.Stalls))
	}
	for key, value := range map[string]string{passedAnnotation: passed, waitsAnnotation: guard.Waits} {
		if delete(budget.Annotations, key); value != "" {
			metav1.SetMetaDataAnnotation(&budget.ObjectMeta, key, value)
		}
	}
	if have == nil {
		return r.Create(ctx, budget)
	}
	err := r.Update(ctx, budget)
	if err == nil && guard.Waits != "" && pod != nil {
		// A drain names only the pod that it cannot evict, so that is where a user looks.
		r.events.Eventf(pod, budget, corev1.EventTypeWarning, "DrainWaits", "Guard", "%s", v1alpha1.EventNote(guard.Waits))
	}
	return err
}

func (r *clusterReconciler) ensureGuardPod(ctx context.Context, cluster *v1alpha1.StorageCluster, guard assess.Guard, have *corev1.Pod) error {
	if have == nil {
		if !guard.Stands {
			return nil
		}
		return r.Create(ctx, resources.GuardPod(cluster, guard.Node, r.install))
	}
	// A node that is shutting down fails each new pod at once. A running pod keeps its old image.
	broken := have.Status.Phase == corev1.PodFailed || have.Status.Phase == corev1.PodSucceeded
	outdated := have.Status.Phase == corev1.PodPending && have.Spec.Containers[0].Image != r.install.Image
	// A drain could slip past while the pod is replaced.
	outdated = outdated || !resources.HoldsAutoscalers(have) && guard.Waits == ""
	if !guard.Stands || (broken || outdated) && time.Since(have.CreationTimestamp.Time) > recheckInterval {
		return r.Delete(ctx, have, client.Preconditions{UID: &have.UID})
	}
	return nil
}
