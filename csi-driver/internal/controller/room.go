package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/capacity"
)

// place sets a new volume's replication factor, and pins it if its class asks for one copy. What is made
// from a source shares that one's blocks, and so has its copies.
func (s *Service) place(ctx context.Context, cluster *v1alpha1.StorageCluster, spec *v1alpha1.VolumeSpec, source *v1alpha1.Volume, where *csi.TopologyRequirement) error {
	pins := spec.ReplicationFactor == 1
	spec.ReplicationFactor = cmp.Or(spec.ReplicationFactor, cluster.Spec.ReplicationFactor)
	switch {
	case source != nil && (source.Spec.ReplicationFactor != spec.ReplicationFactor || !pins && source.Spec.Pinned != nil):
		return status.Errorf(codes.InvalidArgument, `%s has replicationFactor "%d", and what is made from it shares its blocks. Use a StorageClass with the same`,
			source.Title(), source.Spec.ReplicationFactor)
	case source != nil:
		spec.Pinned = source.Spec.Pinned
		return nil
	case spec.ReplicationFactor > cluster.Spec.ReplicationFactor && int(spec.ReplicationFactor) > len(cluster.Status.Nodes):
		return status.Errorf(codes.FailedPrecondition, "replicationFactor %d needs as many storage nodes, and StorageCluster %q has %d. Add nodes, or use another StorageClass",
			spec.ReplicationFactor, cluster.Name, len(cluster.Status.Nodes))
	case !pins:
		return nil
	}

	places := append(where.GetPreferred(), where.GetRequisite()...)
	if len(places) == 0 {
		return status.Errorf(codes.InvalidArgument, `a volume with replicationFactor "1" is pinned to its first pod's node, so its StorageClass needs volumeBindingMode WaitForFirstConsumer. %s`, recreateClass)
	}
	pool, err := s.pool(ctx, cluster)
	if err != nil {
		return err
	}
	for _, place := range places {
		for _, home := range pool.OpenHomes() {
			if v1alpha1.TopologyValue(home.Node) == place.GetSegments()[v1alpha1.TopologyKey] {
				spec.Pinned = &home.Member
				return nil
			}
		}
	}
	// This code has the scheduler choose again.
	return status.Errorf(codes.ResourceExhausted, `node %q stores no data, is down or is leaving, so a volume with replicationFactor "1" cannot be pinned there. Run its pod on a storage node that is up`,
		places[0].GetSegments()[v1alpha1.TopologyKey])
}

// pool has no volumes yet.
func (s *Service) pool(ctx context.Context, cluster *v1alpha1.StorageCluster) (*capacity.Pool, error) {
	var nodes v1alpha1.StorageNodeList
	own := &v1alpha1.ShardMap{}
	if err := errors.Join(s.API.Get(ctx, client.ObjectKey{Name: cluster.Status.ShardMap}, own), s.API.List(ctx, &nodes)); err != nil {
		return nil, err
	}
	pool := &capacity.Pool{Cluster: cluster, Maps: []*v1alpha1.ShardMapSpec{&own.Spec}, Reports: map[string]*v1alpha1.StorageNodeStatus{}}
	for i := range nodes.Items {
		pool.Reports[nodes.Items[i].Name] = &nodes.Items[i].Status
	}
	for _, copies := range []int32{2, 3} {
		if other := (&v1alpha1.ShardMap{}); copies != own.Spec.ReplicationFactor {
			if err := s.API.Get(ctx, client.ObjectKey{Name: v1alpha1.ShardMapName(cluster.Name, copies)}, other); err == nil {
				pool.Maps = append(pool.Maps, &other.Spec)
			} else if !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
	}
	return pool, nil
}

// withRoom calls store if check passes. One call runs at a time, so that two do not count on the same room.
func (s *Service) withRoom(ctx context.Context, cluster *v1alpha1.StorageCluster, check func(*capacity.Pool) error, store func() error) error {
	s.admitting.Lock()
	defer s.admitting.Unlock()
	var volumes v1alpha1.VolumeList
	pool, err := s.pool(ctx, cluster)
	if err = errors.Join(err, s.API.List(ctx, &volumes)); err != nil {
		return err
	}
	pool.Volumes = volumes.Items
	if err := check(pool); err != nil {
		return err
	}
	return store()
}

// admit calls store if the overcommit limit and the pool have room for this many more of a volume's bytes. The
// source is nil unless the volume is being made from one.
func (s *Service) admit(ctx context.Context, cluster *v1alpha1.StorageCluster, volume, source *v1alpha1.Volume, more int64, store func() error) error {
	spec, usage, isNew := &volume.Spec, cluster.Status.Usage, volume.UID == ""
	cutsReserve := source != nil && spec.Origin.Kind == v1alpha1.KindVolume && source.Spec.Reserve
	// A thin volume takes no room yet, so it needs no look at the others. The nodes' reports count the reserves too, a few seconds late.
	if !spec.Reserve && !cutsReserve && cluster.Spec.OvercommitPercent == nil {
		if isNew && usage != nil && usage.FullestPPM >= capacity.FillingPPM {
			pool, err := s.pool(ctx, cluster)
			if err != nil {
				return err
			}
			if err := checkCrowding(pool, volume); err != nil {
				return err
			}
		}
		return store()
	}
	return s.withRoom(ctx, cluster, func(pool *capacity.Pool) error {
		const mib = 1 << 20
		if left := pool.Uncommitted(spec); more > left {
			return status.Errorf(codes.ResourceExhausted, "%s needs %s more, and the overcommitPercent of StorageCluster %q, %d, leaves %s. Raise that, add drives, or delete volumes",
				volume.Title(), quantity(more), cluster.Name, *cluster.Spec.OvercommitPercent, quantity(left/mib*mib))
		}
		if free := pool.Free(spec); spec.Reserve && more > free {
			return status.Errorf(codes.ResourceExhausted, "%s needs a reserve of %s more, and the pool has room for %s. Ask for less, add drives, or delete volumes",
				volume.Title(), quantity(more), quantity(free/mib*mib))
		}
		if err := checkCrowding(pool, volume); isNew && err != nil {
			return err
		}
		if cutsReserve {
			// Its own reserve comes first.
			pool.Volumes = append(pool.Volumes, *volume)
			return checkReserves(pool, codes.ResourceExhausted, source)
		}
		return nil
	}, store)
}

func checkCrowding(pool *capacity.Pool, volume *v1alpha1.Volume) error {
	if crowded := pool.Crowded(&volume.Spec); len(crowded) > 0 {
		return status.Errorf(codes.ResourceExhausted, "%s is not made, because over %d%% of the room on nodes %q is used or reserved, and the rest is for the volumes that they have. Add drives or nodes, or delete volumes and snapshots",
			volume.Title(), capacity.CrowdedPPM/10_000, crowded)
	}
	return nil
}

// admitCut calls store if the volumes that are to be cut keep their reserves.
func (s *Service) admitCut(ctx context.Context, sources []*v1alpha1.Volume, store func() error) error {
	if !slices.ContainsFunc(sources, func(source *v1alpha1.Volume) bool { return source.Spec.Reserve }) {
		return store()
	}
	cluster, err := s.formedCluster(ctx)
	if err != nil {
		return err
	}
	// The snapshotter takes ResourceExhausted for a call that is still under way, and would never let the snapshot be deleted.
	return s.withRoom(ctx, cluster, func(pool *capacity.Pool) error { return checkReserves(pool, codes.FailedPrecondition, sources...) }, store)
}

func checkReserves(pool *capacity.Pool, refusal codes.Code, cut ...*v1alpha1.Volume) error {
	var specs []*v1alpha1.VolumeSpec
	var names []string
	for _, volume := range cut {
		if volume.Spec.Reserve {
			specs, names = append(specs, &volume.Spec), append(names, volume.Name)
		}
	}
	if pool.KeepsReserves(specs...) {
		return nil
	}
	return status.Errorf(refusal, "a snapshot or a clone keeps what Volume %q holds now, so its reserve needs that much room again, which the pool does not have. Add drives, or delete volumes and snapshots",
		strings.Join(names, ", "))
}
