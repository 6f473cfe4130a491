// Package status writes the node's StorageNode, and the events about its volumes.
package status

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/controller/catalog"
	"orlop.io/orlop/node-agent/internal/controller/drives"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
	"orlop.io/orlop/node-agent/internal/controller/membership"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
)

// +kubebuilder:rbac:groups=orlop.io,resources=storagenodes,verbs=create;update
// +kubebuilder:rbac:groups=orlop.io,resources=storagenodes/status,verbs=update

const (
	// The least time between reports that differ only in figures.
	figuresInterval = 5 * time.Second
	// How long the cache gets to show this controller's own write.
	cacheLag = time.Second
)

// Inputs are the controllers whose results a report is made from.
type Inputs struct {
	Catalog      *catalog.Reconciler
	Store        *drives.StoreReconciler
	Addresses    *hardware.AddressReconciler
	Accelerators *hardware.AcceleratorReconciler
	Restore      *membership.RestoreReconciler
}

// Reconciler writes the StorageNode. It runs after each of the catalog's observations, and makes no call to the engine.
type Reconciler struct {
	cfg      config.Config
	api      kube.API
	in       Inputs
	warnings volumeWarnings
	refusals refusals
	// When the status was last written, and the resourceVersion that the cache had then.
	written  time.Time
	replaced string
}

// NewReconciler does no I/O.
func NewReconciler(cfg config.Config, api kube.API, in Inputs) *Reconciler {
	return &Reconciler{cfg: cfg, api: api, in: in, warnings: volumeWarnings{api: api.Client}}
}

// SetupWithManager adds the controller.
func (r *Reconciler) SetupWithManager(mgr manager.Manager) error {
	return job.Add(mgr, job.Job{Name: "status", Reconciler: r, Sources: []source.Source{r.in.Catalog.OnObserved()}})
}

// Reconcile writes the status if it has changed enough.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	seen := r.in.Catalog.Observation()
	if seen == nil {
		return reconcile.Result{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	if err := r.write(ctx, r.gather(seen)); err != nil {
		return reconcile.Result{}, kube.IgnoreStale(err)
	}
	return reconcile.Result{}, r.warnings.record(ctx, r.cfg.Node, seen)
}

func (r *Reconciler) gather(seen *catalog.Observation) *facts {
	f := &facts{
		Observation: seen, cfg: r.cfg, plan: r.in.Store.PlanFor(seen.Cluster), secrets: r.in.Store.Secrets(),
		network: r.in.Addresses.Network(), acceleration: r.in.Accelerators.Verdict(),
		refused: r.refusals.note(seen, meta.IsStatusConditionTrue(seen.Cluster.Status.Conditions, v1alpha1.ConditionPoolFull)),
	}
	if seen.MapMissing && seen.Serving() {
		f.awaitedNodes = r.in.Restore.Waiting()
	}
	return f
}

func (r *Reconciler) write(ctx context.Context, f *facts) error {
	node, err := r.api.Cache.StorageNode(ctx)
	if apierrors.IsNotFound(err) {
		node = &v1alpha1.StorageNode{ObjectMeta: metav1.ObjectMeta{Name: r.cfg.Node}}
	} else if err != nil {
		return err
	}
	// Until the cache shows the last write, another could only conflict. The cache's event starts a new run.
	cached := node.ResourceVersion
	if cached == r.replaced && time.Since(r.written) < cacheLag {
		return nil
	}
	if err = r.ensureOwned(ctx, node, f.Cluster); err != nil {
		return err
	}

	old := node.Status
	node.Status = f.report(&old)
	if equality.Semantic.DeepEqual(old, node.Status) || time.Since(r.written) <= figuresInterval && !urgent(&old, &node.Status) {
		return nil
	}
	if err = r.api.Client.Status().Update(ctx, node); err != nil {
		return err
	}
	r.written, r.replaced = time.Now(), cached
	before, now := meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionReady), meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady)
	if before == nil || before.Message != now.Message {
		log.FromContext(ctx).Info(now.Message, "reason", now.Reason)
	}
	return nil
}

// ensureOwned creates the StorageNode if it is new, or takes it over from an earlier StorageCluster.
func (r *Reconciler) ensureOwned(ctx context.Context, node *v1alpha1.StorageNode, cluster *v1alpha1.StorageCluster) error {
	if metav1.IsControlledBy(node, cluster) {
		return nil
	}
	node.OwnerReferences = v1alpha1.OwnedBy("StorageCluster", cluster)
	if node.ResourceVersion == "" {
		return r.api.Client.Create(ctx, node)
	}
	return r.api.Client.Update(ctx, node)
}

// urgent is false for a change in figures alone. A pool that becomes full is urgent, but one that
// gains room is not, so that a nearly full pool does not cause a write at every run.
func urgent(old, next *v1alpha1.StorageNodeStatus) bool {
	if (old.Pool == nil) != (next.Pool == nil) || next.Pool != nil && next.Pool.Full && !old.Pool.Full {
		return true
	}
	a, b := *old, *next
	a.Pool, b.Pool, a.Scrub, b.Scrub, a.Unreachable, b.Unreachable = nil, nil, nil, nil, nil, nil
	// Dropping a volume's report is not urgent, since nobody waits for that.
	if sets.New(a.Volumes...).HasAll(b.Volumes...) {
		b.Volumes = a.Volumes
	}
	a.Maps, b.Maps = withoutFigures(a.Maps), withoutFigures(b.Maps)
	sameLinks := slices.EqualFunc(old.Unreachable, next.Unreachable, func(x, y v1alpha1.UnreachablePeer) bool { return x.Store == y.Store })
	return !sameLinks || !equality.Semantic.DeepEqual(a, b)
}

func withoutFigures(reports []v1alpha1.MapReport) (bare []v1alpha1.MapReport) {
	for _, report := range reports {
		report.Resyncing, report.FetchedBytes, report.Shedding, report.MappedBytes = 0, 0, 0, 0
		bare = append(bare, report)
	}
	return bare
}
