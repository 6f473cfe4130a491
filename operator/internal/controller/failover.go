package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/failover"
)

// +kubebuilder:rbac:groups="",resources=nodes,verbs=get

const (
	hostIndex = "spec.attachments.host"
	// How often the evidence about a silent node is weighed again. That reads only caches.
	silentInterval = time.Second
)

// failoverReconciler frees the pods of dead nodes. It has one worker.
type failoverReconciler struct {
	client.Client
	// live is uncached, so that the operator need not hold all pods and claims.
	live     client.Reader
	events   events.EventRecorder
	silences map[string]*silence
}

// silence is what this operator remembers of a silent node. Losing it only starts the wait again.
type silence struct {
	since, noticed, freed time.Time
	doubt                 string
}

func setUpFailover(ctx context.Context, mgr manager.Manager) error {
	r := &failoverReconciler{Client: mgr.GetClient(), live: mgr.GetAPIReader(), events: mgr.GetEventRecorder("orlop-operator"), silences: map[string]*silence{}}
	err := mgr.GetFieldIndexer().IndexField(ctx, &v1alpha1.Volume{}, hostIndex, func(object client.Object) (hosts []string) {
		for _, attachment := range object.(*v1alpha1.Volume).Spec.Attachments {
			hosts = append(hosts, attachment.Host)
		}
		return hosts
	})
	if err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).Named("failover").
		For(&corev1.Node{}, builder.WithPredicates(predicate.NewPredicateFuncs(func(node client.Object) bool {
			_, silent := failover.SilentSince(node.(*corev1.Node))
			return silent
		}))).
		WithOptions(controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 5*time.Second)}).
		Complete(r)
}

func (r *failoverReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	node := &corev1.Node{}
	err := r.Get(ctx, request.NamespacedName, node)
	since, silent := failover.SilentSince(node)
	if !silent {
		delete(r.silences, request.Name)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if known := r.silences[node.Name]; known == nil || !known.since.Equal(since) {
		r.silences[node.Name] = &silence{since: since, noticed: time.Now()}
	}
	if err = r.judge(ctx, node, r.silences[node.Name]); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: silentInterval}, nil
}

func (r *failoverReconciler) judge(ctx context.Context, node *corev1.Node, known *silence) error {
	if time.Since(known.freed) < recheckInterval {
		return nil
	}
	evidence, err := r.gather(ctx, node)
	if evidence == nil {
		return err
	}
	evidence.Noticed = known.noticed
	at, doubt := evidence.DeadAt()
	if doubt != "" && doubt != known.doubt {
		r.events.Eventf(node, nil, corev1.EventTypeWarning, "FailoverHeld", "FailOver",
			"Node %q is silent, but keeps its Orlop volumes, because %s. If it is switched off, give it the taint %s.", node.Name, doubt, corev1.TaintNodeOutOfService)
	}
	if known.doubt = doubt; doubt != "" || time.Now().Before(at) {
		return nil
	}

	// The cache may have hung with its API server.
	current := &corev1.Node{}
	if err = r.live.Get(ctx, client.ObjectKeyFromObject(node), current); err != nil {
		return client.IgnoreNotFound(err)
	}
	if since, silent := failover.SilentSince(current); !silent || !since.Equal(known.since) {
		return nil
	}
	if err = r.free(ctx, current); err == nil {
		known.freed = time.Now()
	}
	return err
}

// gather is nil for a node that holds no volume, and while there is no map.
func (r *failoverReconciler) gather(ctx context.Context, node *corev1.Node) (*failover.Evidence, error) {
	var volumes v1alpha1.VolumeList
	if err := r.List(ctx, &volumes, client.MatchingFields{hostIndex: node.Name}, client.Limit(1)); err != nil {
		return nil, err
	}
	if len(volumes.Items) == 0 && !slices.ContainsFunc(node.Status.VolumesInUse, func(name corev1.UniqueVolumeName) bool { return volumeInUse(name) != "" }) {
		return nil, nil
	}
	var nodes corev1.NodeList
	var clusters v1alpha1.StorageClusterList
	var reports v1alpha1.StorageNodeList
	if err := errors.Join(r.List(ctx, &nodes, client.UnsafeDisableDeepCopy), r.List(ctx, &reports, client.UnsafeDisableDeepCopy), r.List(ctx, &clusters)); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(clusters.Items, func(c v1alpha1.StorageCluster) bool { return c.Status.ShardMap != "" })
	if i < 0 {
		return nil, nil
	}
	shardMap, err := getOrNil[v1alpha1.ShardMap](ctx, r, clusters.Items[i].Status.ShardMap)
	if err != nil || shardMap == nil {
		return nil, err
	}
	return &failover.Evidence{
		Node: node, Nodes: nodes.Items, Cluster: &clusters.Items[i], Map: &shardMap.Spec, HandingOver: shardMap.Status.HandingOver, StorageNodes: reports.Items,
	}, nil
}
