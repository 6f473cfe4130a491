package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
)

const (
	// What was sent and does not show in the engine's status is sent again after this long, because
	// the engine may have restarted before it stored it.
	resendInterval = 2 * time.Second
	// Keeps a request far below the socket's limit, and holds the largest group.
	volumesPerApply = 128
)

// feeder sends the engine what its catalog lacks.
type feeder struct {
	engine *engineclient.Client
	// The peers, maps and plans that were last sent, when, and the engine's refusal of them.
	layout      *enginepb.Catalog
	layoutSent  time.Time
	layoutError error
	volumes     map[v1alpha1.ID]sending
}

// sending is the last attempt to send a volume.
type sending struct {
	generation int64
	at         time.Time
	refusal    string
}

// feed returns the engine's latest status, and whether it was sent anything new.
func (f *feeder) feed(ctx context.Context, status *enginepb.Status, shardMaps []v1alpha1.ShardMap, volumes []*v1alpha1.Volume) (*enginepb.Status, bool, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	apply := func(catalog *enginepb.Catalog) (refusal, err error) {
		next, err := f.engine.Apply(ctx, catalog)
		if _, refused := errors.AsType[*engineclient.RefusedError](err); refused {
			return err, nil
		} else if err == nil {
			status = next
		}
		return nil, err
	}

	layout := layoutOf(shardMaps)
	if len(layout.GetMaps()) == 0 {
		return status, false, nil
	}
	news := !proto.Equal(layout, f.layout)
	if news || time.Since(f.layoutSent) > resendInterval && !adopted(status, layout) {
		refusal, err := apply(layout)
		if err != nil {
			return status, false, err
		}
		f.layout, f.layoutSent, f.layoutError = layout, time.Now(), refusal
	}

	due, fresh := f.due(status, layout, volumes)
	for _, batch := range batches(due) {
		refusal, err := apply(&enginepb.Catalog{Volumes: batch})
		alone := refusal != nil && len(batch) > 1
		for _, volume := range batch {
			// One refused volume must not hold the others back.
			if alone && err == nil {
				refusal, err = apply(&enginepb.Catalog{Volumes: []*enginepb.Volume{volume}})
			}
			if err != nil {
				return status, false, err
			}
			if refusal != nil {
				id := v1alpha1.NewID(volume.GetId())
				f.volumes[id] = sending{generation: f.volumes[id].generation, at: time.Now(), refusal: refusal.Error()}
			}
		}
	}
	return status, news || fresh, nil
}

// batches keeps the order of the volumes, and puts each group's snapshots into one batch.
func batches(due []*enginepb.Volume) (all [][]*enginepb.Volume) {
	groups := map[uint64][]*enginepb.Volume{}
	for _, volume := range due {
		groups[volume.GetGroup()] = append(groups[volume.GetGroup()], volume)
	}
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		all = slices.AppendSeq(all, slices.Chunk(groups[group], volumesPerApply))
	}
	return all
}

// cutOf is -1 for a volume with no origin. It rises along a chain of clones.
func cutOf(volume *v1alpha1.Volume) int32 {
	if volume.Spec.Origin == nil {
		return -1
	}
	return volume.Spec.Origin.Cut
}

// due lists the volumes to send now, and notes them as sent.
func (f *feeder) due(status *enginepb.Status, layout *enginepb.Catalog, volumes []*v1alpha1.Volume) (due []*enginepb.Volume, fresh bool) {
	known := volumeStatuses(status)
	before := f.volumes
	f.volumes = map[v1alpha1.ID]sending{}
	members := map[v1alpha1.ID]int32{}
	for _, volume := range volumes {
		if group := volume.Spec.Group; group != nil && !volume.Spec.DeleteData {
			members[group.ID]++
		}
	}
	for _, volume := range slices.SortedStableFunc(slices.Values(volumes), func(a, b *v1alpha1.Volume) int { return cmp.Compare(cutOf(a), cutOf(b)) }) {
		id, held, origin, group := volume.Spec.ID, known[volume.Spec.ID], volume.Spec.Origin, volume.Spec.Group
		shards := engineMap(layout, uint32(volume.Spec.ReplicationFactor))
		last := before[id]
		// An engine that joined later calls it late, until it is told otherwise.
		current := held.GetRevision() >= volume.Revision() && (!held.GetLate() || !volume.Status.Taken)
		if volume.Spec.DeleteData {
			// The object may be a restored one, whose generation says nothing.
			current = held.GetPurged()
		}
		switch {
		case shards == nil && volume.Spec.Pinned == nil || current:
		case held == nil && volume.Status.Taken && volume.Spec.Pinned == nil && (!slices.Contains(shards.GetActive(), status.GetStore()) || !adopted(status, layout)):
			// It will come from a peer. A store that has heard them all refuses it, and that is reported.
		case origin != nil && known[origin.VolumeID] == nil && f.volumes[origin.VolumeID].at.IsZero():
			// An origin that was deleted comes from a peer.
		case group != nil && members[group.ID] < group.Size && volume.AwaitsCut() && !volume.Spec.DeleteData:
		case last.generation == volume.Generation && time.Since(last.at) < resendInterval:
			f.volumes[id] = last
		default:
			fresh = fresh || last.generation != volume.Generation
			f.volumes[id] = sending{generation: volume.Generation, at: time.Now()}
			due = append(due, engineVolume(volume))
		}
	}
	return due, fresh
}

func volumeStatuses(status *enginepb.Status) map[v1alpha1.ID]*enginepb.VolumeStatus {
	byID := make(map[v1alpha1.ID]*enginepb.VolumeStatus, len(status.GetVolumes()))
	for _, volume := range status.GetVolumes() {
		byID[v1alpha1.NewID(volume.GetId())] = volume
	}
	return byID
}

// adopted is false while a link is down, since the engine may then hold an old address. So it is while a
// shard takes no writes, since a restarted engine that has its only copy waits to be sent the map.
func adopted(status *enginepb.Status, layout *enginepb.Catalog) bool {
	for i, sent := range layout.GetMaps() {
		if !slices.ContainsFunc(status.GetMaps(), func(m *enginepb.MapStatus) bool {
			return m.GetId() == sent.GetId() && m.GetVersion() >= sent.GetVersion() && m.GetPlan() >= layout.GetPlans()[i].GetVersion() &&
				m.GetWritable() == m.GetLed()
		}) {
			return false
		}
	}
	return len(unlinked(status)) == 0
}

func unlinked(status *enginepb.Status) []*enginepb.PeerStatus {
	return slices.DeleteFunc(slices.Clone(status.GetPeers()), func(p *enginepb.PeerStatus) bool {
		return p.GetLinked() || p.GetStore() == status.GetStore()
	})
}

// layoutOf holds the maps, their plans, and the members that have an address.
func layoutOf(shardMaps []v1alpha1.ShardMap) *enginepb.Catalog {
	layout := &enginepb.Catalog{}
	for _, m := range shardMaps {
		for _, e := range m.Status.Endpoints {
			if !slices.ContainsFunc(layout.Peers, func(peer *enginepb.Peer) bool { return peer.GetNode() == e.Node }) {
				peer := enginePeer(e)
				peer.HandOver = slices.Contains(m.Status.HandingOver, e.Node)
				layout.Peers = append(layout.Peers, peer)
			}
		}
		addMap(layout, &m.Spec)
	}
	return layout
}
