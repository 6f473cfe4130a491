// Package catalog keeps the engine's catalog in step with the API's ShardMaps, Volumes and Snapshots.
package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
)

const (
	idleInterval = time.Second
	// The first pause after the engine was given work. It then grows by a quarter of the time waited.
	busyInterval = 4 * time.Millisecond
)

// Reconciler sends the engine what its catalog lacks, and polls it until it has followed.
// Each run ends in an Observation, from which the node's status is made.
type Reconciler struct {
	cache  *kube.Cache
	engine *engineclient.Client
	feeder feeder
	// When the engine was last given something new.
	fed time.Time

	observation               atomic.Pointer[Observation]
	onObserved, onEngineAhead job.Signal
}

// NewReconciler does no I/O.
func NewReconciler(api kube.API, engine *engineclient.Client) *Reconciler {
	return &Reconciler{cache: api.Cache, engine: engine.WithTimeout(), feeder: feeder{engine: engine}}
}

// SetupWithManager adds the controller. The sources ask for a new Observation.
func (r *Reconciler) SetupWithManager(mgr manager.Manager, sources ...source.Source) error {
	watches := r.cache.Watch(kube.StorageClusters, kube.ShardMaps, kube.Volumes, kube.Snapshots, kube.StorageNodes)
	return job.Add(mgr, job.Job{Name: "catalog", Reconciler: r, Sources: append(watches, sources...)})
}

// Observation is the latest one. It is nil while there is no StorageCluster, or that is being removed.
func (r *Reconciler) Observation() *Observation { return r.observation.Load() }

// OnObserved fires for each Observation, and so about once a second on an idle node.
func (r *Reconciler) OnObserved() source.Source { return r.onObserved.Source() }

// OnEngineAhead fires while the engine has a map that the cache lacks, or a later version of one.
func (r *Reconciler) OnEngineAhead() source.Source { return r.onEngineAhead.Source() }

// Reconcile feeds a serving engine whose store is a member.
func (r *Reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	cluster, shardMaps, err := r.cache.Cluster(ctx)
	if cluster == nil || cluster.IsGoing() {
		r.observation.Store(nil)
		return reconcile.Result{RequeueAfter: idleInterval}, err
	}
	seen := &Observation{Time: time.Now(), Cluster: cluster}
	all, err := r.cache.Volumes(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	seen.Engine, err = r.engine.Status(ctx)
	seen.Volumes = volumesFor(cluster, seen.Engine.GetStore(), all)

	var failure error
	if err != nil {
		// The engine may be restarting, and then needs everything again.
		r.feeder.reset()
	} else if seen.Serving() && isMember(seen.Engine, shardMaps) {
		var news bool
		if seen.Engine, news, failure = r.feeder.feed(ctx, seen.Engine, shardMaps, seen.Volumes); news {
			r.fed = time.Now()
		}
		seen.NewerGateways, err = newerGateways(ctx, r.engine, seen.Volumes)
		failure = errors.Join(failure, err, r.scrub(ctx, cluster, seen.Engine))
	}
	if seen.Serving() {
		r.feeder.purges = r.feeder.purges.after(seen.Engine, seen.Volumes)
		seen.purges = r.feeder.purges
	}
	seen.MapRefusal, seen.VolumeRefusals = r.feeder.refusals()
	seen.MapMissing = len(shardMaps) < max(1, len(seen.Engine.GetMaps()))
	r.observation.Store(seen)
	r.onObserved.Notify()
	if isAhead(seen.Engine, shardMaps) {
		r.onEngineAhead.Notify()
	}

	pause := idleInterval
	if !seen.settled() {
		pause = min(idleInterval, busyInterval+time.Since(r.fed)/4)
	}
	return reconcile.Result{RequeueAfter: pause}, failure
}

func (r *Reconciler) scrub(ctx context.Context, cluster *v1alpha1.StorageCluster, status *enginepb.Status) error {
	order := scrubOrder(&cluster.Spec.Scrub, status.GetScrub(), status.GetPool(), time.Now())
	if order == nil {
		return nil
	}
	_, err := r.engine.Scrub(ctx, order)
	return err
}

// volumesFor picks the cluster's volumes and snapshots, one for each id and sorted by id. It leaves
// out those that are pinned to another store.
func volumesFor(cluster *v1alpha1.StorageCluster, store uint64, all []*v1alpha1.Volume) (volumes []*v1alpha1.Volume) {
	byID := make(map[v1alpha1.ID]*v1alpha1.Volume, len(all))
	for _, volume := range all {
		if other := byID[volume.Spec.ID]; other == nil || volume.Precedes(other) {
			byID[volume.Spec.ID] = volume
		}
	}
	for _, volume := range byID {
		inCluster := volume.Spec.Cluster == cluster.Name && cmp.Or(volume.Status.ClusterID, cluster.Status.ID) == cluster.Status.ID
		if pinned := volume.Spec.Pinned; inCluster && (pinned == nil || pinned.Store.Uint64() == store) {
			volumes = append(volumes, volume)
		}
	}
	slices.SortFunc(volumes, func(a, b *v1alpha1.Volume) int { return cmp.Compare(a.Spec.ID, b.Spec.ID) })
	return volumes
}

func isMember(status *enginepb.Status, shardMaps []v1alpha1.ShardMap) bool {
	store := v1alpha1.NewID(status.GetStore())
	return slices.ContainsFunc(shardMaps, func(m v1alpha1.ShardMap) bool { return m.Spec.HasMember(store) })
}

// isAhead is true when etcd was restored or has lost a map, and also while the cache lags.
func isAhead(status *enginepb.Status, shardMaps []v1alpha1.ShardMap) bool {
	return len(status.GetMaps()) > len(shardMaps) || slices.ContainsFunc(shardMaps, func(m v1alpha1.ShardMap) bool {
		return slices.ContainsFunc(status.GetMaps(), func(held *enginepb.MapStatus) bool {
			return int32(held.GetId()) == m.Spec.ReplicationFactor && int64(held.GetVersion()) > m.Spec.Version
		})
	})
}
