package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// +kubebuilder:rbac:groups=orlop.io,resources=storagenodes,verbs=list;watch;create;update
// +kubebuilder:rbac:groups=orlop.io,resources=storagenodes/status,verbs=update

const (
	// The least time between reports that differ only in figures.
	figuresInterval = 5 * time.Second
	// The first pause after the engine was given work. It then grows with the wait.
	busyInterval = 4 * time.Millisecond
)

// reporter passes objects to the engine, and the engine's status back.
type reporter struct {
	*agent
	feeder   feeder
	drives   driveWriter
	warner   warner
	refusals refusals
	// When the engine was last given something new, and when the report was last written.
	fed, written time.Time
}

func newReporter(a *agent) *reporter {
	return &reporter{agent: a, feeder: feeder{engine: a.engine}, drives: driveWriter{api: a.api}, warner: warner{api: a.api}}
}

func (r *reporter) run(ctx context.Context) error {
	return r.wakeReporter.loop(ctx, "reporter", r.step)
}

func (r *reporter) step(ctx context.Context) (time.Duration, error) {
	cluster, shardMaps, err := r.cluster(ctx)
	if cluster == nil || cluster.IsGoing() {
		return idleInterval, err
	}
	seen := observation{Options: &r.Options, clusterID: cluster.Status.ID, secrets: *r.secrets.Load(), now: time.Now()}
	seen.at, seen.acceleration = *r.whereabouts.Load(), r.acceleration.Load()
	if seen.volumes, err = r.volumes(ctx, cluster); err != nil {
		return idleInterval, err
	}
	if plan := r.plan.Load(); plan != nil && plan.Target.ClusterID == cluster.Status.ID && plan.Target.Generation > 0 {
		seen.plan = plan
	}

	var errFeed error
	seen.engine, err = r.status(ctx)
	seen.volumes = slices.DeleteFunc(seen.volumes, func(volume *v1alpha1.Volume) bool {
		return volume.Spec.Pinned != nil && volume.Spec.Pinned.Store.Uint64() != seen.engine.GetStore()
	})
	if err != nil {
		r.feeder = feeder{engine: r.engine}
	} else if seen.serving() && isMember(seen.engine, shardMaps) {
		var news bool
		if seen.engine, news, errFeed = r.feeder.feed(ctx, seen.engine, shardMaps, seen.volumes); news {
			r.fed = time.Now()
		}
		errFeed = errors.Join(errFeed, r.scrub(ctx, cluster, seen.engine))
	}
	seen.feeder = &r.feeder
	seen.refused = r.refusals.note(&seen, meta.IsStatusConditionTrue(cluster.Status.Conditions, v1alpha1.ConditionPoolFull))
	if len(shardMaps) >= max(1, len(seen.engine.GetMaps())) {
		r.remakeWaits.Store(nil)
	} else if seen.serving() {
		seen.remakeWaits = r.remakeWaits.Load()
	}
	if ahead(seen.engine, shardMaps) {
		r.wakeRestorer.wake()
	}

	pause := idleInterval
	if !seen.settled() {
		pause = min(idleInterval, busyInterval+time.Since(r.fed)/4)
	}
	return pause, errors.Join(errFeed, r.publish(ctx, cluster, &seen))
}

func isMember(status *enginepb.Status, shardMaps []v1alpha1.ShardMap) bool {
	store := v1alpha1.NewID(status.GetStore())
	return slices.ContainsFunc(shardMaps, func(m v1alpha1.ShardMap) bool { return m.Spec.HasMember(store) })
}

// volumes are the cluster's, its snapshots among them, one for each id, sorted by id, and to be read only.
func (r *reporter) volumes(ctx context.Context, cluster *v1alpha1.StorageCluster) ([]*v1alpha1.Volume, error) {
	all, err := r.stored(ctx)
	if err != nil {
		return nil, err
	}
	byID := make(map[v1alpha1.ID]*v1alpha1.Volume, len(all))
	for _, volume := range all {
		if other := byID[volume.Spec.ID]; other == nil || volume.Precedes(other) {
			byID[volume.Spec.ID] = volume
		}
	}
	var volumes []*v1alpha1.Volume
	for _, volume := range byID {
		if volume.Spec.Cluster == cluster.Name && cmp.Or(volume.Status.ClusterID, cluster.Status.ID) == cluster.Status.ID {
			volumes = append(volumes, volume)
		}
	}
	slices.SortFunc(volumes, func(a, b *v1alpha1.Volume) int { return cmp.Compare(a.Spec.ID, b.Spec.ID) })
	return volumes, nil
}

func (r *reporter) publish(ctx context.Context, cluster *v1alpha1.StorageCluster, seen *observation) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()

	node := &v1alpha1.StorageNode{}
	err := r.cache.Get(ctx, client.ObjectKey{Name: r.Node}, node)
	if apierrors.IsNotFound(err) {
		node.Name, node.OwnerReferences = r.Node, v1alpha1.OwnedBy("StorageCluster", cluster)
		err = r.api.Create(ctx, node)
	} else if err == nil && !metav1.IsControlledBy(node, cluster) {
		node.OwnerReferences = v1alpha1.OwnedBy("StorageCluster", cluster)
		err = r.api.Update(ctx, node)
	}
	if err != nil {
		return ignoreStale(err)
	}

	old := node.Status
	node.Status = seen.report(&old)
	if !equality.Semantic.DeepEqual(old, node.Status) && (time.Since(r.written) > figuresInterval || urgent(&old, &node.Status)) {
		if err = r.api.Status().Update(ctx, node); err != nil {
			return ignoreStale(err)
		}
		r.written = time.Now()
		before, now := meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionReady), meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady)
		if before == nil || before.Message != now.Message {
			log.FromContext(ctx).Info(now.Message, "reason", now.Reason)
		}
	}
	return errors.Join(r.drives.write(ctx, node, seen.plan), r.warner.note(ctx, r.Node, seen))
}

// urgent is false for a change in figures alone. A pool that fills is urgent and one that gains
// room is not, so a pool at the brim is not reported at every turn.
func urgent(old, next *v1alpha1.StorageNodeStatus) bool {
	if (old.Pool == nil) != (next.Pool == nil) || next.Pool != nil && next.Pool.Full && !old.Pool.Full {
		return true
	}
	a, b := *old, *next
	a.Pool, b.Pool, a.Scrub, b.Scrub, a.Unreachable, b.Unreachable = nil, nil, nil, nil, nil, nil
	// Reports that are no longer needed can go with the next one.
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

// ignoreStale drops an error that comes of a lagging cache, whose next event starts another step.
func ignoreStale(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
