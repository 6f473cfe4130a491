package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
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
	var failures error
	pause := restoreInterval
	for _, held := range status.GetMaps() {
		stored, err := a.liveMap(ctx, status, held.GetId())
		if apierrors.IsNotFound(err) {
			err = a.remake(ctx, status, held.GetId())
		} else if err == nil && uint64(stored.Spec.Version) < held.GetVersion() {
			err = a.writeBack(ctx, stored)
		}
		if err != nil {
			// One map may need a node that the others can do without.
			pause, failures = restoreInterval/10, errors.Join(failures, ignoreStale(err))
		}
	}
	return pause, failures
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
	if !descends(m, &stored.Spec) {
		return fmt.Errorf("ShardMap %q: this node's version %d does not descend from the API's version %d, so it is not put back. Stop this node and keep its drives, which may hold writes that the others lack",
			stored.Name, m.GetVersion(), stored.Spec.Version)
	}
	if _, err = a.servers.update(ctx, withEngineMap(stored, m)); err != nil {
		return err
	}
	a.announce(ctx, stored, corev1.EventTypeWarning, "MapRestored", fmt.Sprintf(
		"ShardMap %q was back at version %d, as after a restore of etcd. Node %q put version %d back from its drives.",
		stored.Name, stored.Spec.Version, a.Node, m.GetVersion()))
	return nil
}

// descends believes a later map whose lineage ends before the stored version, as engines do.
func descends(later *enginepb.ShardMap, stored *v1alpha1.ShardMapSpec) bool {
	steps, lineage := later.GetVersion()-uint64(stored.Version), later.GetLineage()
	return steps >= uint64(len(lineage)) || v1alpha1.NewID(lineage[steps]) == stored.Stamp()
}

// remake makes a lost map again, but not for a cluster that a user is removing.
func (a *agent) remake(ctx context.Context, status *enginepb.Status, id uint32) error {
	cluster, err := a.liveCluster(ctx)
	if cluster == nil || cluster.Status.ID != status.GetCluster() || cluster.IsGoing() {
		return err
	}
	catalog, err := a.engine.Catalog(ctx)
	if err != nil {
		return err
	}
	if engineMap(catalog, id) == nil {
		return nil
	}
	if nodes := awaited(status, catalog, id); len(nodes) > 0 {
		waits := fmt.Sprintf("Node %q cannot tell that its shard map is the latest while it has no link to the nodes %q. Bring them up.", a.Node, nodes)
		a.remakeWaits.Store(&waits)
		if moved := movedPeers(catalog, cluster.Status.Endpoints); len(moved) > 0 {
			_, err = a.engine.Apply(ctx, &enginepb.Catalog{Peers: moved})
			return err
		}
		return fmt.Errorf("ShardMap %q is gone: %s", v1alpha1.ShardMapName(a.Cluster, int32(id)), waits)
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

// liveCluster is nil if there is none. The cache may still have one that went with the map, when
// etcd was wiped, and a map made for that would keep a new StorageCluster from refusing the drives.
func (a *agent) liveCluster(ctx context.Context) (*v1alpha1.StorageCluster, error) {
	return ask(ctx, a.servers, func(ctx context.Context, api client.Client) (*v1alpha1.StorageCluster, error) {
		var found v1alpha1.StorageClusterList
		if err := api.List(ctx, &found, client.MatchingFields{"metadata.name": a.Cluster}); err != nil || len(found.Items) == 0 {
			return nil, err
		}
		return &found.Items[0], nil
	})
}

// movedPeers are the stores that the engine knows under an old address.
func movedPeers(catalog *enginepb.Catalog, endpoints []v1alpha1.MemberEndpoint) (moved []*enginepb.Peer) {
	for _, endpoint := range endpoints {
		now := enginePeer(endpoint)
		if slices.ContainsFunc(catalog.GetPeers(), func(p *enginepb.Peer) bool {
			return p.GetStore() == now.GetStore() && (p.GetAddress() != now.GetAddress() || p.GetSecondAddress() != now.GetSecondAddress())
		}) {
			moved = append(moved, now)
		}
	}
	return moved
}

// awaited names the nodes that may have a later map. Linked engines share their catalogs, so the
// engine's own stands in for the API's once it hears over half of the active stores, and no shard
// has enough unheard copies to have taken writes without it. A majority alone does not show that,
// because a minority can win a swap.
func awaited(status *enginepb.Status, catalog *enginepb.Catalog, id uint32) []string {
	unheard := func(stores []uint64) []uint64 {
		return slices.DeleteFunc(slices.Clone(stores), func(store uint64) bool {
			return store == status.GetStore() ||
				slices.ContainsFunc(status.GetPeers(), func(p *enginepb.PeerStatus) bool { return p.GetStore() == store && p.GetLinked() })
		})
	}
	m, minCopies, stores := engineMap(catalog, id), 1, sets.New[uint64]()
	for _, plan := range catalog.GetPlans() {
		if plan.GetMap() == id {
			minCopies = int(plan.GetMinCopies())
		}
	}
	if silent := unheard(m.GetActive()); 2*len(silent) >= len(m.GetActive()) {
		stores.Insert(silent...)
	}
	for _, shard := range m.GetShards() {
		if silent := unheard(shard.GetInSync()); len(silent) >= minCopies {
			stores.Insert(silent...)
		}
	}
	names := sets.New[string]()
	for store := range stores {
		name := "of store " + string(v1alpha1.NewID(store))
		for _, peer := range catalog.GetPeers() {
			if peer.GetStore() == store {
				name = peer.GetNode()
			}
		}
		names.Insert(name)
	}
	return sets.List(names)
}

// ahead is true when etcd was restored or lost the map, and also while the cache lags.
func ahead(status *enginepb.Status, shardMaps []v1alpha1.ShardMap) bool {
	return len(status.GetMaps()) > len(shardMaps) || slices.ContainsFunc(shardMaps, func(m v1alpha1.ShardMap) bool {
		return slices.ContainsFunc(status.GetMaps(), func(held *enginepb.MapStatus) bool {
			return int32(held.GetId()) == m.Spec.ReplicationFactor && int64(held.GetVersion()) > m.Spec.Version
		})
	})
}
