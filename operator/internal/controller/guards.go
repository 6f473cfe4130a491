package controller

import (
	"context"
	"errors"
	"maps"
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

// guardObjects are the budgets, and the guard and canary pods, by name.
type guardObjects struct {
	budgets map[string]*policyv1.PodDisruptionBudget
	pods    map[string]*corev1.Pod
	passed  sets.Set[string]
}

// observeDrains notes how far each cordoned node's drain has come. The plan depends on that.
func (r *clusterReconciler) observeDrains(ctx context.Context, seen *assess.Observed) (*guardObjects, error) {
	have := &guardObjects{budgets: map[string]*policyv1.PodDisruptionBudget{}, pods: map[string]*corev1.Pod{}, passed: sets.New[string]()}
	// A cache could hide the last pass's decision, and two drains would pass.
	var reader client.Reader = r
	if seen.Cordoned() {
		reader = r.live
	}
	var budgets policyv1.PodDisruptionBudgetList
	var pods, nodePods corev1.PodList
	guards := []client.ListOption{client.InNamespace(r.install.Namespace), client.HasLabels{resources.GuardLabel}}
	if err := errors.Join(reader.List(ctx, &budgets, guards...), reader.List(ctx, &pods, guards...), reader.List(ctx, &nodePods, r.nodePods()...)); err != nil {
		return nil, err
	}
	for i := range nodePods.Items {
		if pod := &nodePods.Items[i]; pod.DeletionTimestamp != nil {
			seen.Restarting = append(seen.Restarting, pod.Spec.NodeName)
		}
	}
	for i := range budgets.Items {
		have.budgets[budgets.Items[i].Name] = &budgets.Items[i]
		have.passed.Insert(budgets.Items[i].Annotations[passedAnnotation])
	}
	for i := range pods.Items {
		have.pods[pods.Items[i].Name] = &pods.Items[i]
	}
	for i := range seen.Nodes {
		if node := &seen.Nodes[i]; node.Spec.Unschedulable && !have.hasLostCanary(node.Name) {
			seen.Undrained = append(seen.Undrained, node.Name)
		}
	}
	return have, nil
}

// ensureGuards gives each node with copies a budget, a canary pod, and a guard pod unless its drain may end.
func (r *clusterReconciler) ensureGuards(ctx context.Context, seen *assess.Observed, have *guardObjects) error {
	if err := r.findOccupied(ctx, seen, have.passed); err != nil {
		return err
	}
	seen.PlaceGuards(have.passed)
	budgets, pods := maps.Clone(have.budgets), maps.Clone(have.pods)
	var failures error
	isStored := true
	for _, guard := range seen.Guards {
		name := resources.GuardName(guard.Node)
		// The canary comes first, or a drain could find the guard alone and wait for ever.
		isPlaced, errCanary := r.placeCanary(ctx, seen, guard.Node, have)
		err := r.ensureBudget(ctx, seen.Cluster, guard, isPlaced, budgets[name], pods[name])
		if isStored = isStored && (err == nil || !guard.HandsOver); err == nil {
			err = r.ensureGuardPod(ctx, seen.Cluster, guard, pods[name])
		}
		// One that is to be replaced goes below, once the budget says that this is no drain.
		if isPlaced || err != nil {
			delete(pods, resources.CanaryName(guard.Node))
		}
		failures = errors.Join(failures, errCanary, ignoreStale(err))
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
		failures = errors.Join(failures, ignoreStale(r.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})))
	}
	return failures
}

// findOccupied notes the drains that have yet to evict other pods.
func (r *clusterReconciler) findOccupied(ctx context.Context, seen *assess.Observed, passed sets.Set[string]) error {
	for i := range seen.Nodes {
		node := &seen.Nodes[i]
		if !node.Spec.Unschedulable || slices.Contains(seen.Undrained, node.Name) || passed.Has(node.Name) || !seen.NeedsPod(node.Name) {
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

func (r *clusterReconciler) ensureBudget(ctx context.Context, cluster *v1alpha1.StorageCluster, guard assess.Guard, hasCanary bool, have *policyv1.PodDisruptionBudget, pod *corev1.Pod) error {
	budget, passed, canary := have, "", ""
	if have == nil {
		budget = resources.GuardBudget(cluster, guard.Node, r.install)
	}
	if guard.Passed {
		passed = guard.Node
	}
	if hasCanary {
		canary = resources.CanaryName(guard.Node)
	}
	before := maps.Clone(budget.Annotations)
	for key, value := range map[string]string{passedAnnotation: passed, waitsAnnotation: guard.Waits, canaryAnnotation: canary} {
		if delete(budget.Annotations, key); value != "" {
			metav1.SetMetaDataAnnotation(&budget.ObjectMeta, key, value)
		}
	}
	if have != nil && maps.Equal(before, budget.Annotations) {
		return nil
	}
	if guard.Waits == "" && guard.Stalls != "" {
		r.events.Eventf(cluster, budget, corev1.EventTypeWarning, "DrainStallsWrites", "Guard", "%s", v1alpha1.EventNote(guard.Stalls))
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
	// A drain could slip past while the pod is replaced.
	outdated := !resources.HoldsAutoscalers(have) && guard.Waits == ""
	if !guard.Stands || (r.isBroken(have) || outdated) && isSettled(have) {
		return r.Delete(ctx, have, client.Preconditions{UID: &have.UID})
	}
	return nil
}

// isBroken is true for an idle pod that will not run. One that runs keeps its old image.
func (r *clusterReconciler) isBroken(pod *corev1.Pod) bool {
	phase := pod.Status.Phase
	return phase == corev1.PodFailed || phase == corev1.PodSucceeded || phase == corev1.PodPending && pod.Spec.Containers[0].Image != r.install.Image
}

// isSettled paces replacements, since a node that is shutting down fails each new pod at once.
func isSettled(pod *corev1.Pod) bool { return time.Since(pod.CreationTimestamp.Time) > recheckInterval }
