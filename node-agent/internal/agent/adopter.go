package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// +kubebuilder:rbac:groups=orlop.io,resources=volumes;snapshots,verbs=create

const (
	adoptInterval = 5 * time.Second
	// A node that is away may hold a few later revisions and epochs, which must not win on its return.
	adoptMargin = 1000
)

// adoptVolumes makes an object for each volume or snapshot that the drives hold and the API lacks.
func (a *agent) adoptVolumes(ctx context.Context) (time.Duration, error) {
	cluster, shardMaps, err := a.cluster(ctx)
	if cluster == nil || !cluster.Adopts() || cluster.IsGoing() {
		return adoptInterval, err
	}
	// The reporter tells of an engine that does not answer.
	status, _ := a.status(ctx)
	if status.GetCluster() != cluster.Status.ID || !isCurrent(status, shardMaps) {
		return idleInterval, nil
	}
	// Objects go only after their data, so they are listed first: a volume deleted in between is seen to be.
	objects, err := a.stored(ctx)
	if err != nil {
		return adoptInterval, err
	}
	known := sets.New[uint64]()
	for _, object := range objects {
		known.Insert(object.Spec.ID.Uint64())
	}
	if !slices.ContainsFunc(status.GetVolumes(), func(v *enginepb.VolumeStatus) bool { return !v.GetPurged() && !known.Has(v.GetId()) }) {
		return adoptInterval, nil
	}

	// What does not fit in this time is left for the next step.
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	catalog, err := a.engine.Catalog(ctx)
	// The other nodes deleted these, or lost them in a rollback, while this one was away.
	aside := sets.New(catalog.GetSetAside()...)
	own := v1alpha1.Member{Store: v1alpha1.NewID(status.GetStore()), Node: a.Node}
	for _, held := range catalog.GetVolumes() {
		if held.GetDeleted() || aside.Has(held.GetId()) || known.Has(held.GetId()) || ctx.Err() != nil {
			continue
		}
		if failure := client.IgnoreAlreadyExists(a.api.Create(ctx, adoptedObject(cluster.Name, own, held))); failure != nil {
			err = errors.Join(err, fmt.Errorf("adopting volume %q: %w", held.GetName(), failure))
		}
	}
	return adoptInterval, err
}

// isCurrent is false for a store that is evicted or behind, which may have missed a delete.
func isCurrent(status *enginepb.Status, shardMaps []v1alpha1.ShardMap) bool {
	return len(shardMaps) > 0 && !slices.ContainsFunc(shardMaps, func(m v1alpha1.ShardMap) bool {
		return !slices.Contains(m.Spec.Active, v1alpha1.NewID(status.GetStore())) || !slices.ContainsFunc(status.GetMaps(), func(held *enginepb.MapStatus) bool {
			return int32(held.GetId()) == m.Spec.ReplicationFactor && int64(held.GetVersion()) == m.Spec.Version
		})
	})
}

// adoptedObject has no attachments, so its first generation fences every host from before.
func adoptedObject(cluster string, own v1alpha1.Member, held *enginepb.Volume) client.Object {
	volume := &v1alpha1.Volume{Spec: v1alpha1.VolumeSpec{
		Cluster: cluster, ID: v1alpha1.NewID(held.GetId()), UUID: held.GetUuid(),
		SizeBytes: int64(held.GetSizeBytes()), SectorSize: int32(held.GetSectorSize()), ReplicationFactor: int32(held.GetMap()),
		Claim:        v1alpha1.ClaimReference{Namespace: held.GetClaimNamespace(), Name: held.GetClaimName(), Block: held.GetClaimBlock()},
		BaseRevision: int64(held.GetRevision()) + adoptMargin, AttachEpoch: int64(held.GetAttachEpoch()) + adoptMargin,
		Dedupe: new(!held.GetNoDedupe()), IOPSLimit: int64(held.GetIopsLimit()), BandwidthLimit: int64(held.GetBandwidthLimit()),
		Reserve: held.GetReserve(),
	}}
	if held.GetMap() == enginepb.PinnedMap {
		volume.Spec.ReplicationFactor, volume.Spec.Pinned = 1, &own
	}
	volume.Name = held.GetName()
	for name, codec := range engineCompressions {
		if codec == held.GetCompression() {
			volume.Spec.Compression = name
		}
	}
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
