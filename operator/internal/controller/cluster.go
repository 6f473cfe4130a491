package controller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/assess"
	"orlop.io/orlop/operator/internal/resources"
)

// +kubebuilder:rbac:groups=orlop.io,resources=storageclusters;drives,verbs=list;watch
// +kubebuilder:rbac:groups=orlop.io,resources=storageclusters/status;shardmaps/status,verbs=update
// +kubebuilder:rbac:groups=orlop.io,resources=shardmaps,verbs=list;watch;create
// +kubebuilder:rbac:groups=orlop.io,resources=storagenodes,verbs=list;watch;delete
// +kubebuilder:rbac:groups="",resources=nodes,verbs=list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

const (
	// Secrets and attachments are not watched, so changes to them are noticed at this pace.
	recheckInterval = 30 * time.Second
	// No event marks that a new pod has run for long enough, or that a drained node's pods have gone.
	rolloutInterval = 3 * time.Second
	// For this long after forming, engines that have not found each other are no cause for a warning.
	linkingTime = 15 * time.Second
)

// clusterReconciler handles all StorageClusters in one pass, because only one of them is active.
type clusterReconciler struct {
	client.Client
	// live is uncached.
	live    client.Reader
	events  events.EventRecorder
	install resources.Install
	// By map.
	resyncs map[string]assess.Resyncs
}

func setUpClusters(mgr manager.Manager, install resources.Install) error {
	pass := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{{}}
	})
	// For the finalizer. The delay lets one pass serve many.
	counted := handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, queue requestQueue) {
			queue.AddAfter(reconcile.Request{}, time.Second)
		},
		DeleteFunc: func(_ context.Context, _ event.DeleteEvent, queue requestQueue) {
			queue.AddAfter(reconcile.Request{}, time.Second)
		},
	}
	return builder.ControllerManagedBy(mgr).Named("storagecluster").
		Watches(&v1alpha1.StorageCluster{}, pass).
		Watches(&v1alpha1.ShardMap{}, pass).
		Watches(&storagev1.StorageClass{}, pass).
		Watches(&appsv1.DaemonSet{}, pass).
		Watches(&corev1.Pod{}, pass).
		Watches(&policyv1.PodDisruptionBudget{}, pass).
		Watches(&v1alpha1.Drive{}, pass).
		Watches(&v1alpha1.StorageNode{}, pass, onChange(func(a, b *v1alpha1.StorageNode) bool {
			before, after := a.Status, b.Status
			before.Volumes, after.Volumes = nil, nil
			return !equality.Semantic.DeepEqual(before, after)
		})).
		Watches(&corev1.Node{}, pass, onChange(func(a, b *corev1.Node) bool {
			return !maps.Equal(a.Labels, b.Labels) || !equality.Semantic.DeepEqual(a.Spec, b.Spec) || assess.NotReady(a) != assess.NotReady(b) ||
				assess.IsDraining(a) != assess.IsDraining(b) || !equality.Semantic.DeepEqual(a.Status.Allocatable, b.Status.Allocatable)
		})).
		Watches(&storagev1.CSIStorageCapacity{}, pass).
		Watches(&v1alpha1.Volume{}, pass, builder.WithPredicates(predicate.NewPredicateFuncs(func(volume client.Object) bool {
			ready := meta.FindStatusCondition(volume.(*v1alpha1.Volume).Status.Conditions, v1alpha1.ConditionReady)
			return ready != nil && ready.Reason == assess.ReasonNoShardMap
		}))).
		Watches(&v1alpha1.Volume{}, handler.Funcs{UpdateFunc: passOnNewGateways}).
		Watches(&v1alpha1.Volume{}, counted).Watches(&v1alpha1.Snapshot{}, counted).
		Complete(&clusterReconciler{
			Client: mgr.GetClient(), live: mgr.GetAPIReader(), events: mgr.GetEventRecorder("orlop-operator"),
			install: install, resyncs: map[string]assess.Resyncs{},
		})
}

// onChange lets through only the updates that matter.
func onChange[T client.Object](matters func(before, after T) bool) builder.Predicates {
	return builder.WithPredicates(predicate.Funcs{
		UpdateFunc: func(e event.UpdateEvent) bool { return matters(e.ObjectOld.(T), e.ObjectNew.(T)) },
	})
}

func (r *clusterReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var clusters v1alpha1.StorageClusterList
	if err := r.List(ctx, &clusters); err != nil || len(clusters.Items) == 0 {
		return reconcile.Result{}, err
	}
	active := clusters.Active()
	var err error
	seen := &assess.Observed{Cluster: active, Namespace: r.install.Namespace, Now: time.Now()}
	for i := range clusters.Items {
		if cluster := &clusters.Items[i]; cluster != active {
			err = errors.Join(err, r.writeStatus(ctx, cluster, assess.InactiveStatus(cluster, active), false))
		} else if !cluster.IsGoing() {
			err = errors.Join(err, r.reconcileActive(ctx, seen))
		}
	}
	if err != nil {
		// Returning the error would back off for minutes, during which a remedy went unnoticed.
		log.FromContext(ctx).Error(err, "Reconciling the StorageCluster failed")
		return reconcile.Result{RequeueAfter: 2 * time.Second}, nil
	}
	if len(seen.Rollout) > 0 || len(seen.Occupied) > 0 {
		return reconcile.Result{RequeueAfter: seen.UntilRebuild(rolloutInterval)}, nil
	}
	return reconcile.Result{RequeueAfter: seen.UntilRebuild(seen.UntilRefresh(recheckInterval))}, nil
}

func (r *clusterReconciler) reconcileActive(ctx context.Context, seen *assess.Observed) error {
	cluster := seen.Cluster
	var volumes v1alpha1.VolumeList
	var nodes corev1.NodeList
	var storageNodes v1alpha1.StorageNodeList
	var shardMaps v1alpha1.ShardMapList
	if err := errors.Join(r.List(ctx, &nodes), r.List(ctx, &shardMaps),
		r.List(ctx, &storageNodes, client.UnsafeDisableDeepCopy), r.List(ctx, &volumes, client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	slices.SortFunc(nodes.Items, func(a, b corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(volumes.Items, func(a, b v1alpha1.Volume) int { return cmp.Compare(a.Name, b.Name) })
	seen.Nodes, seen.Volumes = nodes.Items, volumes.Items
	seen.Reports = assess.NewReports(storageNodes.Items, cluster.Status.ID)
	seen.UseMaps(shardMaps.Items)
	// Nodes' reports can reach the cache before the first map, which is then not lost. Its arrival starts the next pass.
	if live := (v1alpha1.ShardMapList{}); len(shardMaps.Items) == 0 && seen.HasFormed() && r.live.List(ctx, &live) == nil && len(live.Items) > 0 {
		return nil
	}

	// A step that fails is shown in the status, and does not stop the others.
	var failures error
	try := func(what string, err error) {
		if err != nil {
			failures = errors.Join(failures, err)
			seen.Faults = append(seen.Faults, assess.Problemf("ApplyFailed", "StorageCluster %q: cannot make %s: %v.", cluster.Name, what, err))
		}
	}
	if going, err := r.holdWhileUsed(ctx, seen); going || apierrors.IsConflict(err) {
		return ignoreStale(err)
	} else if err != nil {
		try("its finalizer", ignoreStale(err))
	}
	try("its Secret", r.ensureIdentity(ctx, seen))
	try("its host key or certificate", ignoreStale(r.ensureCredentials(ctx, seen)))
	set, err := r.ensureDaemonSet(ctx, seen)
	try("the node pods' DaemonSet", err)
	try("the StorageClass", r.ensureStorageClass(ctx, seen))
	seen.Reports = assess.NewReports(storageNodes.Items, seen.ClusterID)

	if seen.Map == nil {
		if members, missing := seen.Form(); len(missing) == 0 {
			err := r.Create(ctx, resources.ShardMap(seen.FirstMap(members)))
			if ignoreStale(err) == nil {
				return failures // The map's arrival in the cache starts the next pass.
			}
			try("its ShardMap", err)
		}
	} else {
		guards, err := r.observeDrains(ctx, seen)
		if err != nil {
			return errors.Join(failures, err)
		}
		for _, view := range seen.Maps() {
			err := r.replan(ctx, view)
			if apierrors.IsConflict(err) {
				return failures // An agent was first, and its map starts the next pass.
			}
			try("its ShardMap", ignoreStale(err))
		}
		if spec := seen.LackingMap(); spec != nil {
			try("another ShardMap", ignoreStale(r.Create(ctx, resources.ShardMap(*spec))))
		}
		try("its CSIStorageCapacity objects", r.publishCapacity(ctx, seen.Pool()))
		try("its nodes' labels", r.labelMembers(ctx, seen))
		try("its guard pods", r.ensureGuards(ctx, seen, guards))
	}
	try("a node pod restart", r.rollOut(ctx, seen, set))
	linking := seen.Map != nil && time.Since(seen.Map.CreationTimestamp.Time) < linkingTime
	return errors.Join(failures, r.writeStatus(ctx, cluster, seen.ClusterStatus(), linking), r.forgetNodes(ctx, seen, storageNodes.Items))
}

// forgetNodes removes the reports of nodes that have no agent any more and hold no data.
func (r *clusterReconciler) forgetNodes(ctx context.Context, seen *assess.Observed, storageNodes []v1alpha1.StorageNode) error {
	keep := seen.Selected()
	for _, member := range seen.Cluster.Status.Nodes {
		keep = append(keep, member.Name)
	}
	// An emptied node has left the status, but fences need its report while its store is active.
	if seen.Map != nil {
		for _, view := range seen.Maps() {
			for _, member := range view.Map.Spec.Members {
				keep = append(keep, member.Node)
			}
		}
	}
	var err error
	for i := range storageNodes {
		if node := &storageNodes[i]; seen.Reports[node.Name] != nil && !slices.Contains(keep, node.Name) {
			err = errors.Join(err, ignoreStale(r.Delete(ctx, node.DeepCopy())))
		}
	}
	return err
}

// writeStatus also records an event for each condition that says something new.
func (r *clusterReconciler) writeStatus(ctx context.Context, cluster *v1alpha1.StorageCluster, status v1alpha1.StorageClusterStatus, linking bool) error {
	old := cluster.Status
	if equality.Semantic.DeepEqual(old, status) {
		return nil
	}
	cluster.Status = status
	if err := r.Status().Update(ctx, cluster); err != nil {
		return ignoreStale(err)
	}
	for _, now := range status.Conditions {
		before := meta.FindStatusCondition(old.Conditions, now.Type)
		good := (now.Status == metav1.ConditionTrue) != (now.Type == v1alpha1.ConditionPoolFull || now.Type == v1alpha1.ConditionPoolFilling)
		// These count nodes and shards as they come up, which is not news.
		counting := slices.Contains([]string{v1alpha1.ConditionReady, v1alpha1.ConditionHealthy, v1alpha1.ConditionUpToDate, v1alpha1.ConditionRebuildable, v1alpha1.ConditionZonesSpread}, now.Type)
		same := before != nil && before.Reason == now.Reason && (counting || before.Message == now.Message)
		// A cluster that was made with no node to spare has lost nothing.
		asMade := before == nil && (good || now.Reason == v1alpha1.ReasonNoSpareNode)
		if same || asMade || linking && !good && counting || now.Reason == assess.ReasonNotFormed {
			continue
		}
		kind := corev1.EventTypeWarning
		if good || slices.Contains([]string{"WaitingForNodes", "Resyncing", "Rolling", "Waiting", "AwaitsCertificate", v1alpha1.ReasonHandingOver, v1alpha1.ReasonNoSpareNode}, now.Reason) {
			kind = corev1.EventTypeNormal
		}
		r.events.Eventf(cluster, nil, kind, now.Reason, "Report"+now.Type, "%s", v1alpha1.EventNote(now.Message))
	}
	return nil
}
