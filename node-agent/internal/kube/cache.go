package kube

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/job"
)

// +kubebuilder:rbac:groups=orlop.io,resources=storageclusters;shardmaps;volumes;snapshots,verbs=list;watch
// +kubebuilder:rbac:groups=orlop.io,resources=storagenodes;drives,verbs=list;watch

// Kind is one of the kinds that the cache watches.
type Kind int

// Of StorageNodes and Drives, the cache has only this node's.
const (
	StorageClusters Kind = iota
	ShardMaps
	Volumes
	Snapshots
	StorageNodes
	Drives
)

var errNotSynced = errors.New("the API's objects have not been listed yet")

// Cache holds the objects that the agent watches. A read never blocks: before the first sync it
// returns at once, with nothing.
//
// It must not get a GetCache method, or the manager would start no job until it has synced.
type Cache struct {
	cluster, node string
	objects       cache.Cache
	informers     map[Kind]cache.Informer
	synced        atomic.Bool
	onSync        job.Signal
}

func newCache(ctx context.Context, restConfig *rest.Config, options client.Options, cfg config.Config) (*Cache, error) {
	objects, err := cache.New(restConfig, cache.Options{
		Scheme: options.Scheme, Mapper: options.Mapper, DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&v1alpha1.StorageNode{}: {Field: fields.OneTermEqualSelector("metadata.name", cfg.Node)},
			&v1alpha1.Drive{}:       {Field: fields.OneTermEqualSelector("status.node", cfg.Node)},
		},
	})
	if err != nil {
		return nil, err
	}
	c := &Cache{cluster: cfg.Cluster, node: cfg.Node, objects: objects, informers: map[Kind]cache.Informer{}}
	for kind, object := range map[Kind]client.Object{
		StorageClusters: &v1alpha1.StorageCluster{}, ShardMaps: &v1alpha1.ShardMap{}, Volumes: &v1alpha1.Volume{},
		Snapshots: &v1alpha1.Snapshot{}, StorageNodes: &v1alpha1.StorageNode{}, Drives: &v1alpha1.Drive{},
	} {
		// This does not wait, because the cache has not been started.
		if c.informers[kind], err = objects.GetInformer(ctx, object); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Start runs the watches until the context ends. There is no time limit on the first sync.
func (c *Cache) Start(ctx context.Context) error {
	go func() {
		if c.objects.WaitForCacheSync(ctx) {
			c.synced.Store(true)
			c.onSync.Notify()
		}
	}()
	return c.objects.Start(ctx)
}

// Watch returns sources for the first sync, and for each change to an object of these kinds.
func (c *Cache) Watch(kinds ...Kind) []source.Source {
	sources := []source.Source{c.onSync.Source()}
	for _, kind := range kinds {
		sources = append(sources, job.OnChange(c.informers[kind]))
	}
	return sources
}

// Cluster returns the StorageCluster and its maps, which the caller must not change. It is nil
// before the first sync, and until the cluster has an id.
func (c *Cache) Cluster(ctx context.Context) (*v1alpha1.StorageCluster, []v1alpha1.ShardMap, error) {
	if !c.synced.Load() {
		return nil, nil, nil
	}
	cluster := &v1alpha1.StorageCluster{}
	if err := c.objects.Get(ctx, client.ObjectKey{Name: c.cluster}, cluster); err != nil || cluster.Status.ID == "" {
		return nil, nil, client.IgnoreNotFound(err)
	}
	var all v1alpha1.ShardMapList
	if err := c.objects.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		return nil, nil, err
	}
	var shardMaps []v1alpha1.ShardMap
	for _, m := range all.Items {
		if m.Spec.ClusterID == cluster.Status.ID {
			shardMaps = append(shardMaps, m)
		}
	}
	slices.SortFunc(shardMaps, func(a, b v1alpha1.ShardMap) int { return cmp.Compare(a.Name, b.Name) })
	return cluster, shardMaps, nil
}

// Volumes returns all Volumes, and all Snapshots in the form of Volumes. The caller must not change them.
func (c *Cache) Volumes(ctx context.Context) ([]*v1alpha1.Volume, error) {
	if !c.synced.Load() {
		return nil, errNotSynced
	}
	var volumes v1alpha1.VolumeList
	var snapshots v1alpha1.SnapshotList
	err := errors.Join(c.objects.List(ctx, &volumes, client.UnsafeDisableDeepCopy), c.objects.List(ctx, &snapshots, client.UnsafeDisableDeepCopy))
	all := make([]*v1alpha1.Volume, 0, len(volumes.Items)+len(snapshots.Items))
	for i := range volumes.Items {
		all = append(all, &volumes.Items[i])
	}
	for i := range snapshots.Items {
		all = append(all, snapshots.Items[i].AsVolume())
	}
	return all, err
}

// DriveSpecs returns the specs of this node's Drives by name, except for the empty ones.
func (c *Cache) DriveSpecs(ctx context.Context) (map[string]v1alpha1.DriveSpec, error) {
	if !c.synced.Load() {
		return nil, errNotSynced
	}
	var list v1alpha1.DriveList
	err := c.objects.List(ctx, &list, client.UnsafeDisableDeepCopy)
	specs := map[string]v1alpha1.DriveSpec{}
	for i := range list.Items {
		if spec := list.Items[i].Spec; spec != (v1alpha1.DriveSpec{}) {
			specs[list.Items[i].Name] = spec
		}
	}
	return specs, err
}

// StorageNode returns a copy of this node's.
func (c *Cache) StorageNode(ctx context.Context) (*v1alpha1.StorageNode, error) {
	if !c.synced.Load() {
		return nil, errNotSynced
	}
	node := &v1alpha1.StorageNode{}
	if err := c.objects.Get(ctx, client.ObjectKey{Name: c.node}, node); err != nil {
		return nil, err
	}
	return node, nil
}
