package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/convert"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
)

// +kubebuilder:rbac:groups=orlop.io,resources=shardmaps,verbs=create

const (
	// A cache can outlive a restore of etcd and hide it, so the API is also read at this pace.
	restoreInterval = 30 * time.Second
	restoreRetry    = 3 * time.Second
)

// RestoreReconciler writes back each map that the API lacks, or has in an older version than the
// engine. Every version was in the API before any engine had it, so etcd must have been restored.
type RestoreReconciler struct {
	cfg     config.Config
	maps    shardMaps
	servers *kube.Servers
	engine  *engineclient.Client

	waiting atomic.Pointer[string]
}

// NewRestoreReconciler does no I/O.
func NewRestoreReconciler(cfg config.Config, api kube.API, engine *engineclient.Client) *RestoreReconciler {
	return &RestoreReconciler{cfg: cfg, maps: shardMaps{cfg, api}, servers: api.Servers, engine: engine}
}

// SetupWithManager adds the controller. The sources fire on a sign that the API is behind the engine.
func (r *RestoreReconciler) SetupWithManager(mgr manager.Manager, sources ...source.Source) error {
	return job.Add(mgr, job.Job{Name: "restore", Reconciler: r, Sources: sources, Retry: restoreRetry})
}

// Waiting says which nodes must be heard before a lost map is made again. It is empty if none was awaited
// since the API last had all maps.
func (r *RestoreReconciler) Waiting() string {
	if message := r.waiting.Load(); message != nil {
		return *message
	}
	return ""
}

// Reconcile compares each of the engine's maps with the API's.
func (r *RestoreReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, engineclient.Timeout)
	defer cancel()
	// The node's status tells of an engine that does not answer.
	status, _ := r.engine.Status(ctx)
	var failures error
	pause, found := restoreInterval, 0
	for _, held := range status.GetMaps() {
		stored, err := r.maps.get(ctx, status, held.GetId())
		if apierrors.IsNotFound(err) {
			err = r.recreate(ctx, status, held.GetId())
		} else if err == nil {
			if found++; uint64(stored.Spec.Version) < held.GetVersion() {
				err = r.writeBack(ctx, stored)
			}
		}
		// The other maps are still tried, because they may not need the node that this one waits for.
		if err != nil {
			pause, failures = restoreRetry, errors.Join(failures, kube.IgnoreStale(err))
		}
	}
	if found > 0 && found == len(status.GetMaps()) {
		r.waiting.Store(nil)
	}
	if failures != nil {
		return reconcile.Result{}, failures
	}
	return reconcile.Result{RequeueAfter: pause}, nil
}

func (r *RestoreReconciler) writeBack(ctx context.Context, stored *v1alpha1.ShardMap) error {
	catalog, err := r.engine.Catalog(ctx)
	if err != nil {
		return err
	}
	m := convert.FindMap(catalog, uint32(stored.Spec.ReplicationFactor))
	judgement, err := r.engine.JudgeRestore(ctx, &enginepb.Restore{Stored: convert.EngineMap(&stored.Spec), Held: m})
	if err != nil || judgement.GetVerdict() == enginepb.Verdict_VERDICT_SUPERSEDED {
		return err
	}
	if judgement.GetVerdict() != enginepb.Verdict_VERDICT_STORE {
		return fmt.Errorf("ShardMap %q: this node's version %d does not descend from the API's version %d, so it is not put back. Stop this node and keep its drives, which may hold writes that the others lack",
			stored.Name, m.GetVersion(), stored.Spec.Version)
	}
	if _, err = r.servers.UpdateMap(ctx, convert.WithEngineMap(stored, m)); err != nil {
		return err
	}
	r.maps.announce(ctx, stored, corev1.EventTypeWarning, "MapRestored", fmt.Sprintf(
		"ShardMap %q was back at version %d, as after a restore of etcd. Node %q put version %d back from its drives.",
		stored.Name, stored.Spec.Version, r.cfg.Node, m.GetVersion()))
	return nil
}

// recreate makes a lost map again, unless a user is removing the cluster.
func (r *RestoreReconciler) recreate(ctx context.Context, status *enginepb.Status, id uint32) error {
	cluster, err := r.liveCluster(ctx)
	if cluster == nil || cluster.Status.ID != status.GetCluster() || cluster.IsGoing() {
		return err
	}
	catalog, err := r.engine.Catalog(ctx)
	if err != nil {
		return err
	}
	held := convert.FindMap(catalog, id)
	if held == nil {
		return nil
	}
	judgement, err := r.engine.JudgeRestore(ctx, &enginepb.Restore{Held: held})
	if err != nil {
		return err
	}
	if nodes := nodeNames(catalog, judgement.GetAwaited()); len(nodes) > 0 {
		waits := fmt.Sprintf("Node %q cannot tell that its shard map is the latest while it has no link to the nodes %q. Bring them up.", r.cfg.Node, nodes)
		r.waiting.Store(&waits)
		if moved := movedPeers(catalog, cluster.Status.Endpoints); len(moved) > 0 {
			_, err = r.engine.Apply(ctx, &enginepb.Catalog{Peers: moved})
			return err
		}
		return fmt.Errorf("ShardMap %q is gone: %s", v1alpha1.ShardMapName(r.cfg.Cluster, int32(id)), waits)
	}
	if judgement.GetVerdict() != enginepb.Verdict_VERDICT_STORE {
		return fmt.Errorf("ShardMap %q is gone, and is made again once this node has stored its latest version", v1alpha1.ShardMapName(r.cfg.Cluster, int32(id)))
	}
	object := convert.APIMap(cluster, catalog, id)
	if err = r.servers.Create(ctx, object); err != nil {
		return err
	}
	stored, err := r.maps.get(ctx, status, id)
	if err == nil {
		r.maps.announce(ctx, stored, corev1.EventTypeWarning, "MapRestored", fmt.Sprintf(
			"ShardMap %q was gone. Node %q made it again, at version %d, from its drives.", object.Name, r.cfg.Node, object.Spec.Version))
	}
	return err
}

// liveCluster is nil if there is none. After etcd is wiped, the cache may still have the old
// StorageCluster. A map made for that would keep a new StorageCluster from refusing the drives.
func (r *RestoreReconciler) liveCluster(ctx context.Context) (*v1alpha1.StorageCluster, error) {
	return kube.Ask(ctx, r.servers, func(ctx context.Context, api client.Client) (*v1alpha1.StorageCluster, error) {
		var found v1alpha1.StorageClusterList
		if err := api.List(ctx, &found, client.MatchingFields{"metadata.name": r.cfg.Cluster}); err != nil || len(found.Items) == 0 {
			return nil, err
		}
		return &found.Items[0], nil
	})
}

// movedPeers are the stores that the engine knows under an old address.
func movedPeers(catalog *enginepb.Catalog, endpoints []v1alpha1.MemberEndpoint) (moved []*enginepb.Peer) {
	for _, endpoint := range endpoints {
		now := convert.EnginePeer(endpoint)
		if slices.ContainsFunc(catalog.GetPeers(), func(p *enginepb.Peer) bool {
			return p.GetStore() == now.GetStore() && (p.GetAddress() != now.GetAddress() || p.GetSecondAddress() != now.GetSecondAddress())
		}) {
			moved = append(moved, now)
		}
	}
	return moved
}

// nodeNames are sorted.
func nodeNames(catalog *enginepb.Catalog, stores []uint64) []string {
	names := sets.New[string]()
	for _, store := range stores {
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
