package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/hostreport"
	"orlop.io/orlop/operator/internal/assess"
)

// +kubebuilder:rbac:groups=orlop.io,resources=volumes,verbs=update
// +kubebuilder:rbac:groups=storage.k8s.io,resources=csinodes,verbs=list;watch

// The nodes that a volume's attachments name, as host or as gateway. Each attached volume is also under anyNode.
const (
	attachedIndex = "attached"
	anyNode       = "*"
)

// attachmentReconciler keeps each attachment's gateways and its host's addresses current.
type attachmentReconciler struct {
	client.Client
	events events.EventRecorder
}

func setUpAttachments(ctx context.Context, mgr manager.Manager) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.Volume{}, attachedIndex, func(object client.Object) (nodes []string) {
		for _, attachment := range object.(*v1alpha1.Volume).Spec.Attachments {
			nodes = append(append(nodes, anyNode, attachment.Host), attachment.GatewayNodes()...)
		}
		return nodes
	}); err != nil {
		return err
	}
	r := &attachmentReconciler{Client: mgr.GetClient(), events: mgr.GetEventRecorder("orlop-operator")}
	attached := func(node func(client.Object) string) handler.EventHandler {
		return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) []reconcile.Request {
			return requestsFor(ctx, r, &v1alpha1.VolumeList{}, client.MatchingFields{attachedIndex: node(object)})
		})
	}
	all, named := attached(func(client.Object) string { return anyNode }), attached(client.Object.GetName)
	return builder.ControllerManagedBy(mgr).Named("attachment").For(&v1alpha1.Volume{}).
		WithOptions(controller.Options{
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](5*time.Millisecond, 5*time.Second),
		}).
		Watches(&v1alpha1.StorageCluster{}, all, onChange(func(a, b *v1alpha1.StorageCluster) bool {
			return a.Generation != b.Generation || !equality.Semantic.DeepEqual(a.Status.Nodes, b.Status.Nodes)
		})).
		Watches(&v1alpha1.ShardMap{}, all, onChange(func(a, b *v1alpha1.ShardMap) bool {
			return !equality.Semantic.DeepEqual(a.Status.Absent, b.Status.Absent)
		})).
		Watches(&corev1.Node{}, named, onChange(func(_, _ *corev1.Node) bool { return false })).
		Watches(&storagev1.CSINode{}, named).
		Watches(&v1alpha1.StorageNode{}, all, onChange(func(a, b *v1alpha1.StorageNode) bool {
			return !equality.Semantic.DeepEqual(a.Status.NewerGateways, b.Status.NewerGateways)
		})).
		Complete(r)
}

func (r *attachmentReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	volume, err := getOrNil[v1alpha1.Volume](ctx, r, request.Name)
	if volume == nil || err != nil || len(volume.Spec.Attachments) == 0 {
		return reconcile.Result{}, err
	}
	seen, err := r.observe(ctx, volume)
	if seen == nil {
		return reconcile.Result{}, err
	}
	if !seen.MayChange() {
		return reconcile.Result{}, r.catchUp(ctx, seen)
	}
	next := volume.DeepCopy()
	var notes []string
	for i := range next.Spec.Attachments {
		attachment := &next.Spec.Attachments[i]
		before := attachment.GatewayNodes()
		if attachment.Gateways = seen.Next(attachment); !slices.Equal(before, attachment.GatewayNodes()) {
			notes = append(notes, fmt.Sprintf("Host %q now has the gateways %q, and had %q.", attachment.Host, attachment.GatewayNodes(), before))
		}
		r.followAddresses(ctx, attachment)
	}
	if equality.Semantic.DeepEqual(volume.Spec, next.Spec) {
		return reconcile.Result{RequeueAfter: seen.UntilNext()}, nil
	}
	if err := r.Update(ctx, next); err != nil {
		return reconcile.Result{}, ignoreStale(err)
	}
	if len(notes) > 0 {
		r.events.Eventf(next, nil, corev1.EventTypeNormal, "GatewaysChanged", "FollowCluster", "%s", v1alpha1.EventNote(v1alpha1.JoinMessages(notes)))
	}
	return reconcile.Result{}, nil
}

// catchUp gives a volume the gateways that a restore of etcd took from it.
func (r *attachmentReconciler) catchUp(ctx context.Context, seen *assess.ObservedGateways) error {
	next := seen.CaughtUp()
	if next == nil {
		return nil
	}
	err := r.Update(ctx, next)
	if err == nil {
		r.events.Eventf(next, nil, corev1.EventTypeNormal, "GatewaysRestored", "FollowCluster", "It has the gateways again that it got after etcd's backup was taken.")
	}
	return ignoreStale(err)
}

// observe gives nil for a volume that has no cluster or map.
func (r *attachmentReconciler) observe(ctx context.Context, volume *v1alpha1.Volume) (*assess.ObservedGateways, error) {
	cluster, shardMap, err := clusterAndMapOf(ctx, r, volume)
	if err != nil || cluster == nil || shardMap == nil {
		return nil, err
	}
	seen := &assess.ObservedGateways{Volume: volume, Cluster: cluster, Map: shardMap, Deleted: sets.New[string](), Now: time.Now()}
	var reports v1alpha1.StorageNodeList
	err = r.List(ctx, &reports, client.UnsafeDisableDeepCopy)
	seen.Reports = assess.NewReports(reports.Items, cluster.Status.ID)
	// While the cluster's status lags, a deleted node would otherwise be added and taken out in turn.
	for _, node := range cluster.Status.Nodes {
		if errNode := r.Get(ctx, client.ObjectKey{Name: node.Name}, &corev1.Node{}, client.UnsafeDisableDeepCopy); apierrors.IsNotFound(errNode) {
			seen.Deleted.Insert(node.Name)
		} else {
			err = errors.Join(err, errNode)
		}
	}
	if err != nil {
		return nil, err
	}
	return seen, nil
}

// followAddresses leaves those that an attachment has while its node reports none.
func (r *attachmentReconciler) followAddresses(ctx context.Context, attachment *v1alpha1.Attachment) {
	if len(attachment.HostAddresses) == 0 {
		return
	}
	var report *hostreport.Report
	node, err := getOrNil[storagev1.CSINode](ctx, r, attachment.Host)
	if node != nil && err == nil {
		report, err = hostreport.Of(node)
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "An attachment keeps its addresses", "host", attachment.Host)
	} else if report != nil && len(report.HostAddresses()) > 0 {
		attachment.HostAddresses = report.HostAddresses()
	}
}

// passOnNewGateways wakes the cluster's reconciler, since a node that leaves or is drained waits for attachments to move.
func passOnNewGateways(_ context.Context, e event.UpdateEvent, queue requestQueue) {
	same := func(a, b v1alpha1.Attachment) bool { return slices.Equal(a.Gateways, b.Gateways) }
	if !slices.EqualFunc(e.ObjectOld.(*v1alpha1.Volume).Spec.Attachments, e.ObjectNew.(*v1alpha1.Volume).Spec.Attachments, same) {
		queue.AddAfter(reconcile.Request{}, time.Second)
	}
}
