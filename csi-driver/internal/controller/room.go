package controller

import (
	"cmp"
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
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
	shardMap := &v1alpha1.ShardMap{}
	err := errors.Join(s.API.Get(ctx, client.ObjectKey{Name: cluster.Status.ShardMap}, shardMap), s.API.List(ctx, &nodes))
	return &capacity.Pool{Cluster: cluster, Map: shardMap, Nodes: nodes.Items}, err
}

// admit calls store if the overcommit limit and the pool have room for this many more of a volume's bytes.
func (s *Service) admit(ctx context.Context, cluster *v1alpha1.StorageCluster, volume *v1alpha1.Volume, more int64, store func() error) error {
	spec := &volume.Spec
	if !spec.Reserve && cluster.Spec.OvercommitPercent == nil {
		return store()
	}
	s.admitting.Lock()
	defer s.admitting.Unlock()
	var volumes v1alpha1.VolumeList
	pool, err := s.pool(ctx, cluster)
	if err = errors.Join(err, s.API.List(ctx, &volumes)); err != nil {
		return err
	}
	pool.Volumes = volumes.Items
	const mib = 1 << 20
	if left := pool.Uncommitted(spec); more > left {
		return status.Errorf(codes.ResourceExhausted, "%s needs %s more, and the overcommitPercent of StorageCluster %q, %d, leaves %s. Raise that, add drives, or delete volumes",
			volume.Title(), quantity(more), cluster.Name, *cluster.Spec.OvercommitPercent, quantity(left/mib*mib))
	}
	if free := pool.Free(spec); spec.Reserve && more > free {
		return status.Errorf(codes.ResourceExhausted, "%s needs a reserve of %s more, and the pool has room for %s. Ask for less, add drives, or delete volumes",
			volume.Title(), quantity(more), quantity(free/mib*mib))
	}
	return store()
}
