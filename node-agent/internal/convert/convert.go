// Package convert translates between the API's objects and the engine's messages.
package convert

import (
	"net"
	"strconv"
	"time"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// EngineMap is the part of a ShardMap that engines propose.
func EngineMap(spec *v1alpha1.ShardMapSpec) *enginepb.ShardMap {
	m := &enginepb.ShardMap{Id: uint32(spec.ReplicationFactor), Version: uint64(spec.Version), Active: engineIDs(spec.Active), Lineage: engineIDs(spec.Lineage)}
	for _, shard := range spec.Shards {
		m.Shards = append(m.Shards, &enginepb.Shard{Epoch: uint32(shard.Epoch), Primary: shard.Primary.Uint64(), InSync: engineIDs(shard.InSync)})
	}
	return m
}

// AddMap puts a map and its plan into a catalog.
func AddMap(catalog *enginepb.Catalog, spec *v1alpha1.ShardMapSpec) *enginepb.Catalog {
	id := uint32(spec.ReplicationFactor)
	plan := &enginepb.Plan{
		Map: id, Version: uint64(spec.Plan.Version), Abandoned: engineIDs(spec.Plan.Abandoned), Aligned: spec.Plan.Aligned,
		MinCopies: uint32(spec.Plan.MinCopies), FailureTimeoutMs: uint32(spec.Plan.FailureTimeout.Milliseconds()),
	}
	for _, shard := range spec.Plan.Shards {
		plan.Shards = append(plan.Shards, &enginepb.Homes{Stores: engineIDs(shard.Homes)})
	}
	if order := spec.Plan.Rollback; order != nil {
		plan.Rollback = &enginepb.Rollback{Survivors: engineIDs(order.Survivors)}
		for _, epoch := range order.Epochs {
			plan.Rollback.Epochs = append(plan.Rollback.Epochs, uint32(epoch))
		}
	}
	catalog.Maps, catalog.Plans = append(catalog.Maps, EngineMap(spec)), append(catalog.Plans, plan)
	return catalog
}

// WithEngineMap returns a copy of the object with the engine's map in it. The operator's fields stay as they are.
func WithEngineMap(object *v1alpha1.ShardMap, m *enginepb.ShardMap) *v1alpha1.ShardMap {
	object = object.DeepCopy()
	spec := &object.Spec
	spec.Version, spec.Active, spec.Lineage, spec.Shards = int64(m.GetVersion()), APIIDs(m.GetActive()), APIIDs(m.GetLineage()), nil
	for _, shard := range m.GetShards() {
		spec.Shards = append(spec.Shards, v1alpha1.Shard{
			Epoch: int32(shard.GetEpoch()), Primary: v1alpha1.NewID(shard.GetPrimary()), InSync: APIIDs(shard.GetInSync()),
		})
	}
	return object
}

// APIMap makes the whole object for one of a catalog's maps.
func APIMap(cluster *v1alpha1.StorageCluster, catalog *enginepb.Catalog, id uint32) *v1alpha1.ShardMap {
	object := &v1alpha1.ShardMap{Spec: v1alpha1.ShardMapSpec{Cluster: cluster.Name, ClusterID: cluster.Status.ID, ReplicationFactor: int32(id)}}
	object.Name = v1alpha1.ShardMapName(cluster.Name, int32(id))
	for _, peer := range catalog.GetPeers() {
		object.Spec.Members = append(object.Spec.Members, v1alpha1.Member{Store: v1alpha1.NewID(peer.GetStore()), Node: peer.GetNode()})
	}
	for _, held := range catalog.GetPlans() {
		if held.GetMap() != id {
			continue
		}
		plan := &object.Spec.Plan
		plan.Version, plan.MinCopies, plan.Abandoned = int64(held.GetVersion()), int32(held.GetMinCopies()), APIIDs(held.GetAbandoned())
		plan.Aligned = held.GetAligned()
		// An order to roll back ends with the object that had it.
		if held.GetRollback() != nil {
			plan.Version++
		}
		plan.FailureTimeout.Duration = time.Duration(held.GetFailureTimeoutMs()) * time.Millisecond
		for _, homes := range held.GetShards() {
			plan.Shards = append(plan.Shards, v1alpha1.PlannedShard{Homes: APIIDs(homes.GetStores())})
		}
	}
	return WithEngineMap(object, FindMap(catalog, id))
}

// EnginePeer gives a member's first two storage addresses.
func EnginePeer(e v1alpha1.MemberEndpoint) *enginepb.Peer {
	var addresses [2]string
	for i, at := range e.StorageAddresses()[:min(len(addresses), len(e.StorageAddresses()))] {
		addresses[i] = net.JoinHostPort(at.Address, strconv.Itoa(int(e.PeerPort)))
	}
	return &enginepb.Peer{Store: e.Store.Uint64(), Node: e.Node, Address: addresses[0], SecondAddress: addresses[1]}
}

func engineIDs(ids []v1alpha1.ID) (converted []uint64) {
	for _, id := range ids {
		converted = append(converted, id.Uint64())
	}
	return converted
}

// APIIDs keeps the order.
func APIIDs(ids []uint64) (converted []v1alpha1.ID) {
	for _, id := range ids {
		converted = append(converted, v1alpha1.NewID(id))
	}
	return converted
}

var engineCompressions = map[v1alpha1.Compression]enginepb.Compression{
	v1alpha1.CompressionNone:  enginepb.Compression_COMPRESSION_NONE,
	v1alpha1.CompressionFast:  enginepb.Compression_COMPRESSION_FAST,
	v1alpha1.CompressionDense: enginepb.Compression_COMPRESSION_DENSE,
}

// APICompression is empty for a codec that the API has no name for.
func APICompression(codec enginepb.Compression) v1alpha1.Compression {
	for name, known := range engineCompressions {
		if known == codec {
			return name
		}
	}
	return ""
}

// EngineVolume also takes a snapshot, in the form that AsVolume gives it.
func EngineVolume(volume *v1alpha1.Volume) *enginepb.Volume {
	spec := &volume.Spec
	converted := &enginepb.Volume{
		Id: spec.ID.Uint64(), Revision: volume.Revision(), Name: volume.Name, Uuid: spec.UUID,
		SizeBytes: uint64(spec.SizeBytes), SectorSize: uint32(spec.SectorSize), Map: uint32(spec.ReplicationFactor),
		Compression: engineCompressions[spec.Compression], ClaimNamespace: spec.Claim.Namespace, ClaimName: spec.Claim.Name,
		ClaimBlock: spec.Claim.Block, AttachEpoch: uint64(spec.AttachEpoch), Deleted: spec.DeleteData,
		NoDedupe: !spec.Dedupes(), IopsLimit: uint64(spec.IOPSLimit), BandwidthLimit: uint64(spec.BandwidthLimit), Snapshot: volume.IsSnapshot(),
		Reserve: spec.Reserve,
	}
	if spec.Pinned != nil {
		converted.Map = enginepb.PinnedMap
	}
	if origin := spec.Origin; origin != nil {
		converted.OriginName, converted.Taken = origin.Name, volume.Status.Taken
		converted.Origin = &enginepb.Origin{Volume: origin.VolumeID.Uint64(), Generation: uint32(origin.Cut), Cut: origin.Kind == v1alpha1.KindVolume}
	}
	if group := spec.Group; group != nil {
		converted.Group, converted.GroupSize = group.ID.Uint64(), uint32(group.Size)
	}
	for _, a := range spec.Attachments {
		converted.Attachments = append(converted.Attachments, &enginepb.Attachment{
			Epoch: uint64(a.Epoch), Nqn: a.NQN, HostNqn: a.HostNQN, Gateways: a.Gateways, AnyPath: a.AnyPath, ReadOnly: a.ReadOnly,
			Authenticate: a.Authenticate, Tls: a.TLS, HostAddresses: a.HostAddresses, Shared: a.Shared,
		})
	}
	return converted
}
