// Package agent connects one node's engine to the Kubernetes API.
//
// Its loops run apart, so that neither a hung drive nor a dead API server stops the others' work.
// The keeper examines drives, gives the engine its credentials and has it open its store.
// The reporter passes shard maps and
// volumes to the engine, and writes the node's StorageNode and Drives. The swapper stores the
// maps that the engine proposes, and the restorer those that etcd has lost. The adopter brings back
// lost volumes, when the StorageCluster asks for that. The addresser follows the node's addresses, and the
// outfitter its compression cards.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
)

// +kubebuilder:rbac:groups=orlop.io,resources=storageclusters;shardmaps;volumes;snapshots,verbs=list;watch

const (
	apiTimeout = 5 * time.Second
	// Long, because an engine that stalls under load is not down.
	engineTimeout = 15 * time.Second
	idleInterval  = time.Second
)

// Options are the agent's flags.
type Options struct {
	Cluster, Namespace, Node string
	Endpoint                 v1alpha1.Endpoint
	EngineSocket, StateDir   string
	// DeviceRoot holds the sys and dev folders. Empty means that only files are drives.
	DeviceRoot string
	// PodRevision is passed on in reports, so that the operator can tell them from the last pod's.
	PodRevision string
	// HostRoot is put before the path of each file drive.
	HostRoot string
	// APIServers, each as host:port, stand in for those that the API lists.
	APIServers []string
	// From the StorageCluster's driver, vmd, accelerator and network.subnets, when the pod was made.
	VFIO, VMD, Cards bool
	Subnets          []string
}

type agent struct {
	Options
	engine *engineclient.Client
	// api is uncached.
	api     client.Client
	servers *servers
	events  chan *eventsv1.Event
	cache   cache.Cache
	synced  atomic.Bool
	// Why the restorer last held back from making a lost map again, for the reporter.
	remakeWaits atomic.Pointer[string]
	// The one that the keeper has saved.
	clusterKey atomic.Pointer[string]
	// Stands for the credentials that the engine was last given.
	secrets     atomic.Pointer[string]
	binder      *binder
	whereabouts atomic.Pointer[whereabouts]
	// For the Accelerated condition. Nil where no card is asked for.
	acceleration atomic.Pointer[blockdev.Verdict]
	// The keeper's latest decision.
	plan                                                                            atomic.Pointer[claim.Plan]
	wakeKeeper, wakeReporter, wakeRestorer, wakeAdopter, wakeAddresser, wakeQueries waker
}

// Run works until the context ends. It starts whether or not the API server or the engine runs.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	a := &agent{
		Options: options, engine: engineclient.New(options.EngineSocket),
		wakeKeeper: make(waker, 1), wakeReporter: make(waker, 1), wakeRestorer: make(waker, 1), wakeAdopter: make(waker, 1),
		wakeAddresser: make(waker, 1), wakeQueries: make(waker, 1), events: make(chan *eventsv1.Event, maxQueuedEvents),
	}
	a.clusterKey.Store(new(""))
	a.secrets.Store(new(""))
	a.whereabouts.Store(&whereabouts{Endpoint: options.Endpoint})
	var err error
	if a.binder, err = newBinder(&a.Options); err != nil {
		log.FromContext(ctx).Error(err, "The list of devices under vfio-pci is unreadable, so only a reboot gives those back")
	}
	if err := a.connect(ctx, config); err != nil {
		return err
	}
	// The keeper needs them from its first step. The loop logs a failure that lasts.
	_, _ = a.findAddresses(ctx)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.cache.Start(ctx) })
	group.Go(func() error { return newKeeper(ctx, a).run(ctx) })
	group.Go(func() error { return waker(nil).loop(ctx, "swapper", (&swapper{agent: a}).step) })
	group.Go(func() error { return a.wakeRestorer.loop(ctx, "restorer", a.restore) })
	group.Go(func() error { return a.wakeAdopter.loop(ctx, "adopter", a.adoptVolumes) })
	group.Go(func() error { return waker(nil).loop(ctx, "events", a.sendEvent) })
	group.Go(func() error { return a.serveQueries(ctx) })
	group.Go(func() error { return a.wakeAddresser.loop(ctx, "addresser", a.findAddresses) })
	group.Go(func() error { return waker(nil).loop(ctx, "outfitter", (&outfitter{agent: a}).step) })
	if len(a.APIServers) == 0 {
		group.Go(func() error { return waker(nil).loop(ctx, "discovery", a.servers.discover) })
	}
	group.Go(func() error {
		if !a.cache.WaitForCacheSync(ctx) {
			return nil
		}
		a.synced.Store(true)
		a.wakeKeeper.wake()
		return newReporter(a).run(ctx)
	})
	return errors.Join(group.Wait(), a.releaseAtEnd())
}

// connect makes the clients without a call to the server.
func (a *agent) connect(ctx context.Context, config *rest.Config) error {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), discoveryv1.AddToScheme(scheme), eventsv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Secret"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Node"), meta.RESTScopeRoot)
	mapper.Add(eventsv1.SchemeGroupVersion.WithKind("Event"), meta.RESTScopeNamespace)
	mapper.Add(discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), meta.RESTScopeNamespace)
	for _, kind := range []string{"StorageCluster", "StorageNode", "Drive", "Accelerator", "Volume", "Snapshot", "ShardMap"} {
		mapper.Add(v1alpha1.GroupVersion.WithKind(kind), meta.RESTScopeRoot)
	}

	var err error
	if a.api, err = client.New(config, client.Options{Scheme: scheme, Mapper: mapper}); err != nil {
		return err
	}
	if a.servers, err = newServers(config, client.Options{Scheme: scheme, Mapper: mapper}); err != nil {
		return err
	}
	if err = a.servers.use(a.APIServers); err != nil {
		return err
	}
	a.cache, err = cache.New(config, cache.Options{
		Scheme: scheme, Mapper: mapper, DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&v1alpha1.StorageNode{}: {Field: fields.OneTermEqualSelector("metadata.name", a.Node)},
			&v1alpha1.Drive{}:       {Field: fields.OneTermEqualSelector("status.node", a.Node)},
		},
	})
	if err != nil {
		return err
	}
	return errors.Join(
		a.watch(ctx, &v1alpha1.StorageCluster{}, a.wakeKeeper, a.wakeReporter, a.wakeAdopter),
		a.watch(ctx, &v1alpha1.ShardMap{}, a.wakeKeeper, a.wakeReporter),
		a.watch(ctx, &v1alpha1.StorageNode{}, a.wakeReporter),
		a.watch(ctx, &v1alpha1.Drive{}, a.wakeKeeper),
		a.watch(ctx, &v1alpha1.Volume{}, a.wakeReporter),
		a.watch(ctx, &v1alpha1.Snapshot{}, a.wakeReporter),
	)
}

func (a *agent) watch(ctx context.Context, kind client.Object, wakers ...waker) error {
	informer, err := a.cache.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	wake := func(any) {
		for _, w := range wakers {
			w.wake()
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: wake, DeleteFunc: wake, UpdateFunc: func(_, object any) { wake(object) },
	})
	return err
}

// cluster gives the StorageCluster and its maps, to be read only. It is nil until the cluster has an id.
func (a *agent) cluster(ctx context.Context) (*v1alpha1.StorageCluster, []v1alpha1.ShardMap, error) {
	if !a.synced.Load() {
		return nil, nil, nil
	}
	cluster := &v1alpha1.StorageCluster{}
	if err := a.cache.Get(ctx, client.ObjectKey{Name: a.Cluster}, cluster); err != nil || cluster.Status.ID == "" {
		return nil, nil, client.IgnoreNotFound(err)
	}
	var all v1alpha1.ShardMapList
	if err := a.cache.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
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

// stored gives all Volumes and Snapshots, to be read only.
func (a *agent) stored(ctx context.Context) ([]*v1alpha1.Volume, error) {
	var volumes v1alpha1.VolumeList
	var snapshots v1alpha1.SnapshotList
	err := errors.Join(a.cache.List(ctx, &volumes, client.UnsafeDisableDeepCopy), a.cache.List(ctx, &snapshots, client.UnsafeDisableDeepCopy))
	all := make([]*v1alpha1.Volume, 0, len(volumes.Items)+len(snapshots.Items))
	for i := range volumes.Items {
		all = append(all, &volumes.Items[i])
	}
	for i := range snapshots.Items {
		all = append(all, snapshots.Items[i].AsVolume())
	}
	return all, err
}

// waker wakes a loop. Many calls make one wake.
type waker chan struct{}

func (w waker) wake() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// loop runs a step when woken, and after the pause that the step asks for.
func (w waker) loop(ctx context.Context, name string, step func(context.Context) (time.Duration, error)) error {
	logged := ""
	for {
		pause, err := step(ctx)
		// A failure can last for days, and is logged once.
		if text := fmt.Sprint(err); text != logged {
			if logged = text; err != nil && ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "A step failed, and will be tried again", "loop", name)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-w:
		case <-time.After(pause):
		}
	}
}
