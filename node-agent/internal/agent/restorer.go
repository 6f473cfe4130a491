package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// +kubebuilder:rbac:groups=orlop.io,resources=shardmaps,verbs=create

// A cache can outlive a restore of etcd and hide it, so the API is also read at this pace.
const restoreInterval = 30 * time.Second

// restore writes back each map of which the engine has a later version than the API. Every version
// was in the API before any engine had it, so that shows that etcd was restored.
func (a *agent) restore(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	// The reporter tells of an engine that does not answer.
	status, _ := a.status(ctx)
	for _, held := range status.GetMaps() {
		stored, err := a.liveMap(ctx, status, held.GetId())
		if apierrors.IsNotFound(err) {
			err = a.remake(ctx, status, held.GetId())
		} else if err == nil && uint64(stored.Spec.Version) < held.GetVersion() {
			err = a.writeBack(ctx, stored)
		}
		if err != nil {
			return restoreInterval / 10, ignoreStale(err)
		}
	}
	return restoreInterval, nil
}

func (a *agent) writeBack(ctx context.Context, stored *v1alpha1.ShardMap) error {
	catalog, err := a.engine.Catalog(ctx)
	if err != nil {
		return err
	}
	m := engineMap(catalog, uint32(stored.Spec.ReplicationFactor))
	if int64(m.GetVersion()) <= stored.Spec.Version {
		return nil
	}
	if _, err = a.servers.update(ctx, withEngineMap(stored, m)); err != nil {
		return err
	}
	a.announce(ctx, stored, corev1.EventTypeWarning, "MapRestored", fmt.Sprintf(
		"ShardMap %q was back at version %d, as after a restore of etcd. Node %q put version %d back from its drives.",
		stored.Name, stored.Spec.Version, a.Node, m.GetVersion()))
	return nil
}

// remake makes a lost map again, but not for a cluster that a user is removing.
func (a *agent) remake(ctx context.Context, status *enginepb.Status, id uint32) error {
	cluster, _, err := a.cluster(ctx)
	if cluster == nil || cluster.Status.ID != status.GetCluster() || !cluster.DeletionTimestamp.IsZero() {
		return err
	}
	catalog, err := a.engine.Catalog(ctx)
	if err != nil {
		return err
	}
	if !hearsMost(status, catalog, id) {
		if moved := movedPeers(catalog, cluster.Status.Endpoints); len(moved) > 0 {
			_, err = a.engine.Apply(ctx, &enginepb.Catalog{Peers: moved})
			return err
		}
		return fmt.Errorf("ShardMap %q is gone, and this node hears too few others to know that its own is the latest", v1alpha1.ShardMapName(a.Cluster, int32(id)))
	}
	object := apiMap(cluster, catalog, id)
	if _, err = ask(ctx, a.servers, func(ctx context.Context, api client.Client) (any, error) {
		return nil, api.Create(ctx, object.DeepCopy())
	}); err != nil {
		return err
	}
	stored, err := a.liveMap(ctx, status, id)
	if err == nil {
		a.announce(ctx, stored, corev1.EventTypeWarning, "MapRestored", fmt.Sprintf(
			"ShardMap %q was gone. Node %q made it again, at version %d, from its drives.", object.Name, a.Node, object.Spec.Version))
	}
	return err
}

// movedPeers are the stores that the engine knows under an old address.
func movedPeers(catalog *enginepb.Catalog, endpoints []v1alpha1.MemberEndpoint) (moved []*enginepb.Peer) {
	for _, endpoint := range endpoints {
		now := enginePeer(endpoint)
		if slices.ContainsFunc(catalog.GetPeers(), func(p *enginepb.Peer) bool {
			return p.GetStore() == now.GetStore() && p.GetAddress() != now.GetAddress()
		}) {
			moved = append(moved, now)
		}
	}
	return moved
}

// hearsMost says whether the engine is, or is linked to, over half of a map's active stores. Linked
// engines share their catalogs, so only then is its own a safe stand-in for the API's.
func hearsMost(status *enginepb.Status, catalog *enginepb.Catalog, id uint32) bool {
	active, heard := engineMap(catalog, id).GetActive(), 0
	for _, store := range active {
		if store == status.GetStore() || slices.ContainsFunc(status.GetPeers(), func(p *enginepb.PeerStatus) bool { return p.GetStore() == store && p.GetLinked() }) {
			heard++
		}
	}
	return 2*heard > len(active)
}

// ahead is true when etcd was restored or lost the map, and also while the cache lags.
func ahead(status *enginepb.Status, shardMaps []v1alpha1.ShardMap) bool {
	return len(status.GetMaps()) > len(shardMaps) || slices.ContainsFunc(shardMaps, func(m v1alpha1.ShardMap) bool {
		return slices.ContainsFunc(status.GetMaps(), func(held *enginepb.MapStatus) bool {
			return int32(held.GetId()) == m.Spec.ReplicationFactor && int64(held.GetVersion()) > m.Spec.Version
		})
	})
}
