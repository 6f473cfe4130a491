package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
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

// +kubebuilder:rbac:groups=orlop.io,resources=volumes;snapshots,verbs=list;watch;delete
// +kubebuilder:rbac:groups=orlop.io,resources=volumes/status;snapshots/status,verbs=update
// +kubebuilder:rbac:groups="",resources=persistentvolumes,verbs=create

const (
	volumeIDIndex = "spec.id"
	// The volumes whose fence, cut or delete a new version of the map may complete.
	waitingIndex = "waiting"
	// How long an attachment that one gateway can serve waits for others that seem to be up.
	gatewayPatience = 2 * time.Second
)

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// volumeReconciler folds the nodes' reports into the status of each Volume, or of each Snapshot.
type volumeReconciler struct {
	client.Client
	events events.EventRecorder
	// Empty ones, to be copied.
	object v1alpha1.Stored
	list   client.ObjectList
	// The latest change of each volume, by name. Losing it only starts the patience again.
	changes sync.Map
}

type change struct {
	uid        types.UID
	generation int64
	seen       time.Time
}

func setUpVolumes(ctx context.Context, mgr manager.Manager, kind v1alpha1.Stored, list client.ObjectList) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, kind, volumeIDIndex, func(object client.Object) []string {
		return []string{string(object.(v1alpha1.Stored).AsVolume().Spec.ID)}
	})
	err = errors.Join(err, mgr.GetFieldIndexer().IndexField(ctx, kind, waitingIndex, func(object client.Object) []string {
		volume := object.(v1alpha1.Stored).AsVolume()
		return []string{strconv.FormatBool(volume.Spec.DeleteData || volume.AwaitsCut() || volume.Status.FencedGeneration < volume.Generation)}
	}))
	if err != nil {
		return err
	}
	r := &volumeReconciler{Client: mgr.GetClient(), events: mgr.GetEventRecorder("orlop-operator"), object: kind, list: list}
	all := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request { return r.requests(ctx) })
	waiting := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return r.requests(ctx, client.MatchingFields{waitingIndex: "true"})
	})
	return builder.ControllerManagedBy(mgr).For(kind).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 8,
			// CSI calls wait on this, so an outage of the API must not leave a long back-off.
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](5*time.Millisecond, 5*time.Second),
		}).
		Watches(&v1alpha1.StorageCluster{}, all, onChange(func(a, b *v1alpha1.StorageCluster) bool {
			return a.Status.ID != b.Status.ID || !slices.Equal(a.Status.Nodes, b.Status.Nodes)
		})).
		Watches(&v1alpha1.ShardMap{}, all, onChange(func(a, b *v1alpha1.ShardMap) bool {
			return !equality.Semantic.DeepEqual(a.Status.Endpoints, b.Status.Endpoints) || !slices.Equal(a.Spec.Members, b.Spec.Members) ||
				!slices.Equal(a.Status.HandingOver, b.Status.HandingOver)
		})).
		Watches(&v1alpha1.ShardMap{}, waiting, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&v1alpha1.StorageNode{}, waiting, onChange(func(a, b *v1alpha1.StorageNode) bool {
			return !slices.EqualFunc(a.Status.Maps, b.Status.Maps, func(x, y v1alpha1.MapReport) bool { return x.Version == y.Version })
		})).
		Watches(&v1alpha1.StorageNode{}, handler.Funcs{
			CreateFunc: func(ctx context.Context, e event.CreateEvent, queue requestQueue) {
				r.enqueueReported(ctx, &v1alpha1.StorageNode{}, e.Object.(*v1alpha1.StorageNode), queue)
			},
			UpdateFunc: func(ctx context.Context, e event.UpdateEvent, queue requestQueue) {
				r.enqueueReported(ctx, e.ObjectOld.(*v1alpha1.StorageNode), e.ObjectNew.(*v1alpha1.StorageNode), queue)
			},
		}).
		Complete(r)
}

// enqueueReported wakes only the volumes about which the node says something new.
func (r *volumeReconciler) enqueueReported(ctx context.Context, before, after *v1alpha1.StorageNode, queue requestQueue) {
	var known sets.Set[v1alpha1.VolumeReport]
	if before.Status.Store == after.Status.Store {
		known = sets.New(before.Status.Volumes...)
	}
	changed := sets.New[string]()
	for _, report := range after.Status.Volumes {
		if !known.Has(report) {
			changed.Insert(string(report.ID))
		}
	}
	serves := func(node *v1alpha1.StorageNode) bool {
		return meta.IsStatusConditionTrue(node.Status.Conditions, v1alpha1.ConditionReady)
	}
	switch was, is := before.Status.Gateway, after.Status.Gateway; {
	case (was == nil) != (is == nil) || serves(before) != serves(after):
		for _, request := range r.requests(ctx) {
			queue.Add(request)
		}
	case is != nil:
		for id := range sets.KeySet(was.Connected).Union(sets.KeySet(is.Connected)) {
			if !slices.Equal(was.Connected[id], is.Connected[id]) {
				changed.Insert(id)
			}
		}
	}
	for id := range changed {
		for _, request := range r.requests(ctx, client.MatchingFields{volumeIDIndex: id}) {
			queue.Add(request)
		}
	}
}

func (r *volumeReconciler) requests(ctx context.Context, options ...client.ListOption) []reconcile.Request {
	return requestsFor(ctx, r, r.list.DeepCopyObject().(client.ObjectList), options...)
}

func requestsFor(ctx context.Context, cache client.Reader, list client.ObjectList, options ...client.ListOption) []reconcile.Request {
	var requests []reconcile.Request
	err := cache.List(ctx, list, append(options, client.UnsafeDisableDeepCopy)...)
	if err = errors.Join(err, meta.EachListItem(list, func(object runtime.Object) error {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(object.(client.Object))})
		return nil
	})); err != nil {
		log.FromContext(ctx).Error(err, "Listing the cached objects failed")
	}
	return requests
}

func (r *volumeReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	object := r.object.DeepCopyObject().(v1alpha1.Stored)
	if err := r.Get(ctx, request.NamespacedName, object); err != nil {
		r.changes.Delete(request.Name)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	volume := object.AsVolume()
	seen, err := r.observe(ctx, volume)
	if err != nil {
		return reconcile.Result{}, err
	}
	if seen.Gone() {
		return reconcile.Result{}, ignoreStale(r.Delete(ctx, object, client.Preconditions{UID: &volume.UID, ResourceVersion: &volume.ResourceVersion}))
	}

	patience := gatewayPatience - r.age(volume)
	seen.Overdue = patience <= 0
	status := seen.Status()
	var errOffer error
	if seen.NeedsPersistentVolume() {
		// One that outlived the loss of the Volume is kept as it is.
		if errOffer = client.IgnoreAlreadyExists(r.Create(ctx, resources.PersistentVolume(volume))); errOffer == nil {
			status.PersistentVolume = volume.Name
		} else {
			r.events.Eventf(volume, nil, corev1.EventTypeWarning, "ApplyFailed", "Adopt", "%s",
				v1alpha1.EventNote(fmt.Sprintf("Volume %q: cannot make its PersistentVolume: %v.", volume.Name, errOffer)))
		}
	}
	var result reconcile.Result
	if !seen.Overdue && slices.ContainsFunc(status.Attachments, func(a v1alpha1.AttachmentStatus) bool { return !a.Ready }) {
		result.RequeueAfter = patience
	}
	if err = errors.Join(errOffer, r.writeStatus(ctx, object, status)); err != nil {
		return reconcile.Result{}, err
	}
	return result, nil
}

func (r *volumeReconciler) observe(ctx context.Context, volume *v1alpha1.Volume) (*assess.ObservedVolume, error) {
	var nodes v1alpha1.StorageNodeList
	var namesakes v1alpha1.VolumeList
	cluster, shardMap, err := clusterAndMapOf(ctx, r, volume)
	if err := errors.Join(err,
		r.List(ctx, &nodes, client.UnsafeDisableDeepCopy),
		r.List(ctx, &namesakes, client.MatchingFields{volumeIDIndex: string(volume.Spec.ID)}),
	); err != nil {
		return nil, err
	}
	seen := &assess.ObservedVolume{Volume: volume, Cluster: cluster, Map: shardMap}
	if cluster != nil {
		seen.Reports = assess.NewReports(nodes.Items, cluster.Status.ID)
	}
	if volume.Spec.Pinned != nil && shardMap != nil {
		seen.Pin(shardMap)
	}
	for i := range namesakes.Items {
		if other := &namesakes.Items[i]; other.UID != volume.UID && other.Precedes(volume) {
			seen.Original = other
		}
	}
	return seen, nil
}

// clusterAndMapOf gives the cluster's own map for a pinned volume. Either may be nil.
func clusterAndMapOf(ctx context.Context, reader client.Reader, volume *v1alpha1.Volume) (*v1alpha1.StorageCluster, *v1alpha1.ShardMap, error) {
	cluster, errCluster := getOrNil[v1alpha1.StorageCluster](ctx, reader, volume.Spec.Cluster)
	copies := volume.Spec.ReplicationFactor
	if volume.Spec.Pinned != nil && cluster != nil {
		copies = cluster.Spec.ReplicationFactor
	}
	shardMap, errMap := getOrNil[v1alpha1.ShardMap](ctx, reader, v1alpha1.ShardMapName(volume.Spec.Cluster, copies))
	return cluster, shardMap, errors.Join(errCluster, errMap)
}

func getOrNil[T any, P interface {
	*T
	client.Object
}](ctx context.Context, reader client.Reader, name string) (P, error) {
	object := P(new(T))
	err := reader.Get(ctx, client.ObjectKey{Name: name}, object)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// age is how long this generation of the volume has been known.
func (r *volumeReconciler) age(volume *v1alpha1.Volume) time.Duration {
	if value, ok := r.changes.Load(volume.Name); ok {
		if last := value.(change); last.uid == volume.UID && last.generation == volume.Generation {
			return time.Since(last.seen)
		}
	}
	r.changes.Store(volume.Name, change{uid: volume.UID, generation: volume.Generation, seen: time.Now()})
	return 0
}

func (r *volumeReconciler) writeStatus(ctx context.Context, object v1alpha1.Stored, status v1alpha1.VolumeStatus) error {
	old := object.AsVolume().Status
	if object.SetStatus(status); equality.Semantic.DeepEqual(old, object.AsVolume().Status) {
		return nil
	}
	if err := r.Status().Update(ctx, object); err != nil {
		return ignoreStale(err)
	}
	now := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	before := meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionReady)
	routine := now.Status == metav1.ConditionTrue || slices.Contains([]string{"Pending", "Deleting", assess.ReasonNoShardMap, v1alpha1.ReasonLate}, now.Reason)
	if !routine && (before == nil || before.Reason != now.Reason) {
		r.events.Eventf(object, nil, corev1.EventTypeWarning, now.Reason, "ReportReady", "%s", v1alpha1.EventNote(now.Message))
	}
	return nil
}
