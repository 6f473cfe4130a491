package assess

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// An engine counts a volume that keeps changing about this often.
const usualLag = time.Minute

// Usages sums what engines say of each volume and snapshot, and counts it once. It leaves out those of a
// map with a shard that none of these engines has in sync.
func Usages(statuses []*enginepb.Status, shardMaps []v1alpha1.ShardMap, now time.Time) map[v1alpha1.ID]v1alpha1.Usage {
	// By map: the stores that count, and the mean number of copies that they have of a shard.
	counted, copies := map[uint32][]v1alpha1.ID{}, map[uint32]float64{}
	for i := range shardMaps {
		spec := &shardMaps[i].Spec
		id := uint32(spec.ReplicationFactor)
		for _, status := range statuses {
			if store := v1alpha1.NewID(status.GetStore()); spec.IsInSync(store) {
				counted[id] = append(counted[id], store)
			}
		}
		sum, whole := 0, true
		for _, shard := range spec.Shards {
			heard := slices.DeleteFunc(slices.Clone(shard.InSync), func(store v1alpha1.ID) bool { return !slices.Contains(counted[id], store) })
			sum, whole = sum+len(heard), whole && len(heard) > 0
		}
		if copies[id] = float64(sum) / float64(len(spec.Shards)); !whole {
			delete(counted, id)
		}
	}

	sums := map[v1alpha1.ID]*usageSum{}
	for _, status := range statuses {
		for _, volume := range status.GetVolumes() {
			id, divisor := v1alpha1.NewID(volume.GetId()), copies[volume.GetMap()]
			if volume.GetMap() == enginepb.PinnedMap {
				divisor = 1
			} else if !slices.Contains(counted[volume.GetMap()], v1alpha1.NewID(status.GetStore())) {
				continue
			}
			if sums[id] == nil {
				sums[id] = &usageSum{copies: divisor}
			}
			sums[id].add(volume)
		}
	}
	usages := make(map[v1alpha1.ID]v1alpha1.Usage, len(sums))
	for id, sum := range sums {
		usages[id] = sum.once(now)
	}
	return usages
}

// usageSum is of all copies.
type usageSum struct {
	copies                                     float64
	held, written, compressed, data, exclusive uint64
	uncounted, sampled                         bool
	lag                                        time.Duration
}

func (s *usageSum) add(volume *enginepb.VolumeStatus) {
	content := volume.GetContent()
	s.held, s.written, s.compressed = s.held+volume.GetMappedBytes(), s.written+volume.GetRecentBytes(), s.compressed+volume.GetRecentCompressedBytes()
	s.data, s.exclusive = s.data+content.GetDataBytes(), s.exclusive+content.GetExclusiveBytes()
	s.uncounted, s.sampled = s.uncounted || content == nil, s.sampled || content.GetSampled()
	s.lag = max(s.lag, time.Duration(content.GetLagSeconds())*time.Second)
}

func (s *usageSum) once(now time.Time) v1alpha1.Usage {
	once := func(bytes uint64) int64 { return int64(float64(bytes) / s.copies) }
	usage := v1alpha1.Usage{HeldBytes: once(s.held), WrittenBytes: once(s.written), CompressedBytes: once(s.compressed)}
	if s.uncounted {
		return usage
	}
	usage.Count, usage.DataBytes, usage.ExclusiveBytes = v1alpha1.CountExact, once(s.data), once(s.exclusive)
	if s.sampled {
		usage.Count = v1alpha1.CountSampled
	}
	if s.lag > usualLag {
		usage.StaleSince = metav1.NewTime(now.Add(-s.lag)).Rfc3339Copy()
	}
	return usage
}

// Meter decides which usages are worth a write. Losing it only delays one.
type Meter struct {
	// Of this round and of the one before.
	usages, last map[v1alpha1.ID]v1alpha1.Usage
	at, lastAt   time.Time
}

// Take starts a round with what Usages gave.
func (m *Meter) Take(usages map[v1alpha1.ID]v1alpha1.Usage, now time.Time) {
	*m = Meter{usages: usages, last: m.usages, at: now, lastAt: m.at}
}

// Next is a volume's usage, and whether to write it: it has moved by a hundredth, has come to rest since the last
// round, or has become stale or fresh.
func (m *Meter) Next(volume *v1alpha1.Volume) (v1alpha1.Usage, bool) {
	shown := volume.Status.Usage
	now, known := m.usages[volume.Spec.ID]
	if !known {
		// Engines may not have heard of a new one yet.
		if !shown.StaleSince.IsZero() || m.lastAt.IsZero() || volume.CreationTimestamp.After(m.lastAt) {
			return shown, false
		}
		shown.StaleSince = metav1.NewTime(m.lastAt).Rfc3339Copy()
		return shown, true
	}
	// An engine that has restarted must count again.
	if now.Count == "" && shown.Count != "" {
		now.Count, now.DataBytes, now.ExclusiveBytes = shown.Count, shown.DataBytes, shown.ExclusiveBytes
		now.StaleSince = metav1.NewTime(m.at).Rfc3339Copy()
		if !shown.StaleSince.IsZero() {
			now.StaleSince = shown.StaleSince
		}
	}
	// A thousand new volumes should not cost a write each to say that they are empty.
	if shown.Count == "" && volume.Spec.Origin == nil && figures(now) == figures(v1alpha1.Usage{}) {
		now.Count = ""
	}
	if now.Count != shown.Count || now.StaleSince.IsZero() != shown.StaleSince.IsZero() {
		return now, true
	}
	before, after := figures(shown), figures(now)
	same := slices.EqualFunc(before[:], after[:], func(a, b int64) bool { return max(a-b, b-a) <= max(a, b)/100 })
	return now, after != before && (!same || after == figures(m.last[volume.Spec.ID]))
}

func figures(usage v1alpha1.Usage) [5]int64 {
	return [...]int64{usage.HeldBytes, usage.WrittenBytes, usage.CompressedBytes, usage.DataBytes, usage.ExclusiveBytes}
}
