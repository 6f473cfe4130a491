package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/convert"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
)

// +kubebuilder:rbac:groups=orlop.io,resources=volumes;snapshots,verbs=create

const (
	adoptInterval = 5 * time.Second
	// Added to an adopted volume's revision and attach epoch. A node that is away may hold slightly
	// higher ones, which must not win when it returns.
	adoptMargin = 1000
)

// AdoptionReconciler makes an object for each volume or snapshot that the drives hold and the API
// lacks, while the StorageCluster's spec.adopt asks for that.
type AdoptionReconciler struct {
	node   string
	api    kube.API
	engine *engineclient.Client
}

// NewAdoptionReconciler does no I/O.
func NewAdoptionReconciler(cfg config.Config, api kube.API, engine *engineclient.Client) *AdoptionReconciler {
	return &AdoptionReconciler{node: cfg.Node, api: api, engine: engine.WithTimeout()}
}

// SetupWithManager adds the controller.
func (r *AdoptionReconciler) SetupWithManager(mgr manager.Manager) error {
	return job.Add(mgr, job.Job{Name: "adoption", Reconciler: r, Sources: r.api.Cache.Watch(kube.StorageClusters), Retry: adoptInterval})
}

// Reconcile polls only while the cluster adopts.
func (r *AdoptionReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	cluster, shardMaps, err := r.api.Cache.Cluster(ctx)
	if cluster == nil || !cluster.Adopts() || cluster.IsGoing() {
		return reconcile.Result{}, err
	}
	// The node's status tells of an engine that does not answer.
	status, _ := r.engine.Status(ctx)
	if status.GetCluster() != cluster.Status.ID || !isCurrent(status, shardMaps) {
		return reconcile.Result{RequeueAfter: idleInterval}, nil
	}
	if err = r.createMissing(ctx, cluster.Name, status); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: adoptInterval}, nil
}

func (r *AdoptionReconciler) createMissing(ctx context.Context, cluster string, status *enginepb.Status) error {
	// The objects are listed before the catalog is read. An object is removed only after its data,
	// so a volume that is deleted meanwhile shows as deleted in the catalog, and is not brought back.
	objects, err := r.api.Cache.Volumes(ctx)
	if err != nil {
		return err
	}
	known := sets.New[uint64]()
	for _, object := range objects {
		known.Insert(object.Spec.ID.Uint64())
	}
	if !slices.ContainsFunc(status.GetVolumes(), func(v *enginepb.VolumeStatus) bool { return !v.GetPurged() && !known.Has(v.GetId()) }) {
		return nil
	}

	// What does not fit in this time is left for the next run.
	ctx, cancel := context.WithTimeout(ctx, engineclient.Timeout)
	defer cancel()
	catalog, err := r.engine.Catalog(ctx)
	// The other nodes deleted these, or lost them in a rollback, while this one was away.
	aside := sets.New(catalog.GetSetAside()...)
	own := v1alpha1.Member{Store: v1alpha1.NewID(status.GetStore()), Node: r.node}
	for _, held := range catalog.GetVolumes() {
		if held.GetDeleted() || aside.Has(held.GetId()) || known.Has(held.GetId()) || ctx.Err() != nil {
			continue
		}
		if failure := client.IgnoreAlreadyExists(r.api.Client.Create(ctx, adoptedObject(cluster, own, held))); failure != nil {
			err = errors.Join(err, fmt.Errorf("adopting volume %q: %w", held.GetName(), failure))
		}
	}
	return err
}

// isCurrent is false for a store that is evicted or behind, which may have missed a delete.
func isCurrent(status *enginepb.Status, shardMaps []v1alpha1.ShardMap) bool {
	return len(shardMaps) > 0 && !slices.ContainsFunc(shardMaps, func(m v1alpha1.ShardMap) bool {
		return !slices.Contains(m.Spec.Active, v1alpha1.NewID(status.GetStore())) || !slices.ContainsFunc(status.GetMaps(), func(held *enginepb.MapStatus) bool {
			return int32(held.GetId()) == m.Spec.ReplicationFactor && int64(held.GetVersion()) == m.Spec.Version
		})
	})
}

// adoptedObject has no attachments, so every host that was attached before is fenced.
func adoptedObject(cluster string, own v1alpha1.Member, held *enginepb.Volume) client.Object {
	volume := &v1alpha1.Volume{Spec: v1alpha1.VolumeSpec{
		Cluster: cluster, ID: v1alpha1.NewID(held.GetId()), UUID: held.GetUuid(),
		SizeBytes: int64(held.GetSizeBytes()), SectorSize: int32(held.GetSectorSize()), ReplicationFactor: int32(held.GetMap()),
		Claim:        v1alpha1.ClaimReference{Namespace: held.GetClaimNamespace(), Name: held.GetClaimName(), Block: held.GetClaimBlock()},
		BaseRevision: int64(held.GetRevision()) + adoptMargin, AttachEpoch: int64(held.GetAttachEpoch()) + adoptMargin,
		Dedupe: new(!held.GetNoDedupe()), IOPSLimit: int64(held.GetIopsLimit()), BandwidthLimit: int64(held.GetBandwidthLimit()),
		Reserve: held.GetReserve(), Compression: convert.APICompression(held.GetCompression()),
	}}
	if held.GetMap() == enginepb.PinnedMap {
		volume.Spec.ReplicationFactor, volume.Spec.Pinned = 1, &own
	}
	volume.Name = held.GetName()
	spec := &volume.Spec
	if origin := held.GetOrigin(); origin != nil {
		spec.Origin = &v1alpha1.Origin{Kind: v1alpha1.KindSnapshot, Name: held.GetOriginName(), VolumeID: v1alpha1.NewID(origin.GetVolume()), Cut: int32(origin.GetGeneration())}
		if origin.GetCut() {
			spec.Origin.Kind = v1alpha1.KindVolume
		}
	}
	if !held.GetSnapshot() {
		return volume
	}
	snapshot := &v1alpha1.Snapshot{ObjectMeta: volume.ObjectMeta, Spec: v1alpha1.SnapshotSpec{
		Cluster: cluster, ID: spec.ID, Origin: *spec.Origin, Pinned: spec.Pinned, SizeBytes: spec.SizeBytes,
		ReplicationFactor: spec.ReplicationFactor, SectorSize: spec.SectorSize, BaseRevision: spec.BaseRevision,
	}}
	if held.GetGroup() != 0 {
		snapshot.Spec.Group = &v1alpha1.SnapshotGroup{ID: v1alpha1.NewID(held.GetGroup()), Size: int32(held.GetGroupSize())}
	}
	return snapshot
}
