package catalog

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
	"orlop.io/orlop/node-agent/internal/convert"
)

const (
	// What was sent and does not show in the engine's status is sent again after this long, because
	// the engine may have restarted before it stored it.
	resendInterval = 2 * time.Second
	// This keeps a request far below the socket's limit, and is enough for the largest group snapshot.
	volumesPerApply = 128
)

// feeder sends the engine what its catalog lacks, and remembers what it has sent.
type feeder struct {
	engine *engineclient.Client
	// The peers, maps and plans that were last sent, when, and the engine's refusal of them.
	layout      *enginepb.Catalog
	layoutSent  time.Time
	layoutError error
	volumes     map[v1alpha1.ID]attempt
	purges      purges
}

// attempt is the last time that a volume was sent.
type attempt struct {
	generation int64
	at         time.Time
	refusal    string
}

// reset forgets what was sent.
func (f *feeder) reset() { *f = feeder{engine: f.engine, purges: f.purges} }

// refusals returns the engine's reasons for refusing the maps, and each volume.
func (f *feeder) refusals() (ofMaps string, ofVolumes map[v1alpha1.ID]string) {
	if f.layoutError != nil {
		ofMaps = f.layoutError.Error()
	}
	ofVolumes = map[v1alpha1.ID]string{}
	for id, last := range f.volumes {
		if last.refusal != "" {
			ofVolumes[id] = last.refusal
		}
	}
	return ofMaps, ofVolumes
}

// feed returns the engine's latest status, and whether it was sent anything new.
func (f *feeder) feed(ctx context.Context, status *enginepb.Status, shardMaps []v1alpha1.ShardMap, volumes []*v1alpha1.Volume) (*enginepb.Status, bool, error) {
	ctx, cancel := context.WithTimeout(ctx, engineclient.Timeout)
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
	if news || time.Since(f.layoutSent) > resendInterval && !hasLayout(status, layout) {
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
				f.volumes[id] = attempt{generation: f.volumes[id].generation, at: time.Now(), refusal: refusal.Error()}
			}
		}
	}
	return status, news || fresh, nil
}

// due lists the volumes to send now, each after its origin, and notes them as sent.
func (f *feeder) due(status *enginepb.Status, layout *enginepb.Catalog, volumes []*v1alpha1.Volume) (due []*enginepb.Volume, fresh bool) {
	known := convert.VolumesByID(status)
	f.purges = f.purges.after(status, volumes)
	before := f.volumes
	f.volumes = map[v1alpha1.ID]attempt{}
	members := map[v1alpha1.ID]int32{}
	for _, volume := range volumes {
		if group := volume.Spec.Group; group != nil && !volume.Spec.DeleteData {
			members[group.ID]++
		}
	}
	for _, volume := range slices.SortedStableFunc(slices.Values(volumes), func(a, b *v1alpha1.Volume) int { return cmp.Compare(cutOf(a), cutOf(b)) }) {
		id, held, origin, group := volume.Spec.ID, known[volume.Spec.ID], volume.Spec.Origin, volume.Spec.Group
		shards := convert.FindMap(layout, uint32(volume.Spec.ReplicationFactor))
		last := before[id]
		// An engine that joined after a snapshot was taken calls it late, until it is sent the snapshot as taken.
		current := held.GetRevision() >= volume.Revision() && (!held.GetLate() || !volume.Status.Taken)
		if volume.Spec.DeleteData {
			// Generations are not compared, because the object may come from a restored etcd.
			current = f.purges.has(id, known)
		}
		switch {
		case shards == nil && volume.Spec.Pinned == nil || current:
		case held == nil && volume.Status.Taken && volume.Spec.Pinned == nil && (!slices.Contains(shards.GetActive(), status.GetStore()) || !hasLayout(status, layout)):
			// A snapshot that is already taken comes from a peer. Once the store is active and linked to all
			// peers it is sent after all, so that the engine's refusal is reported.
		case origin != nil && known[origin.VolumeID] == nil && f.volumes[origin.VolumeID].at.IsZero():
			// An origin that was deleted comes from a peer.
		case group != nil && members[group.ID] < group.Size && volume.AwaitsCut() && !volume.Spec.DeleteData:
			// A group's snapshots are taken together, so they wait until all of them exist.
		case last.generation == volume.Generation && time.Since(last.at) < resendInterval:
			f.volumes[id] = last
		default:
			fresh = fresh || last.generation != volume.Generation
			f.volumes[id] = attempt{generation: volume.Generation, at: time.Now()}
			due = append(due, convert.EngineVolume(volume))
		}
	}
	return due, fresh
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

// cutOf orders volumes: it is -1 for one with no origin, and rises along a chain of clones.
func cutOf(volume *v1alpha1.Volume) int32 {
	if volume.Spec.Origin == nil {
		return -1
	}
	return volume.Spec.Origin.Cut
}

// hasLayout says whether the engine is known to have these maps, plans and addresses.
//
// It is false while a link is down, because the engine may then have an old address. It is also false while a
// shard takes no writes, because a restarted engine with a shard's only copy waits to be sent the map.
func hasLayout(status *enginepb.Status, layout *enginepb.Catalog) bool {
	for i, sent := range layout.GetMaps() {
		if !slices.ContainsFunc(status.GetMaps(), func(m *enginepb.MapStatus) bool {
			return m.GetId() == sent.GetId() && m.GetVersion() >= sent.GetVersion() && m.GetPlan() >= layout.GetPlans()[i].GetVersion() &&
				m.GetWritable() == m.GetLed()
		}) {
			return false
		}
	}
	return len(convert.UnlinkedPeers(status)) == 0
}

// layoutOf is a catalog with the maps, their plans, and the members that have an address.
func layoutOf(shardMaps []v1alpha1.ShardMap) *enginepb.Catalog {
	layout := &enginepb.Catalog{}
	for _, m := range shardMaps {
		for _, e := range m.Status.Endpoints {
			if !slices.ContainsFunc(layout.Peers, func(peer *enginepb.Peer) bool { return peer.GetNode() == e.Node }) {
				peer := convert.EnginePeer(e)
				peer.HandOver = slices.Contains(m.Status.HandingOver, e.Node)
				layout.Peers = append(layout.Peers, peer)
			}
		}
		convert.AddMap(layout, &m.Spec)
	}
	return layout
}
