package assess

import (
	"slices"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// Usages sums what engines say of each volume and snapshot, and counts it once. It leaves out those of a
// map with a shard that none of these engines has in sync.
func Usages(statuses []*enginepb.Status, shardMaps []v1alpha1.ShardMap) map[v1alpha1.ID]v1alpha1.Usage {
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

	sums, divisors := map[v1alpha1.ID]v1alpha1.Usage{}, map[v1alpha1.ID]float64{}
	for _, status := range statuses {
		for _, volume := range status.GetVolumes() {
			id, divisor := v1alpha1.NewID(volume.GetId()), copies[volume.GetMap()]
			if volume.GetMap() == enginepb.PinnedMap {
				divisor = 1
			} else if !slices.Contains(counted[volume.GetMap()], v1alpha1.NewID(status.GetStore())) {
				continue
			}
			sum := sums[id]
			sum.HeldBytes += int64(volume.GetMappedBytes())
			sum.WrittenBytes += int64(volume.GetRecentBytes())
			sum.CompressedBytes += int64(volume.GetRecentCompressedBytes())
			sums[id], divisors[id] = sum, divisor
		}
	}
	for id, sum := range sums {
		once := func(bytes int64) int64 { return int64(float64(bytes) / divisors[id]) }
		sums[id] = v1alpha1.Usage{HeldBytes: once(sum.HeldBytes), WrittenBytes: once(sum.WrittenBytes), CompressedBytes: once(sum.CompressedBytes)}
	}
	return sums
}

// IsNews says whether usage is worth a write: it has moved by a hundredth, or has come to rest since the last look.
func IsNews(shown, last, now v1alpha1.Usage) bool {
	moved := func(a, b int64) bool { return max(a-b, b-a) > max(a, b)/100 }
	return now != shown && (now == last ||
		moved(shown.HeldBytes, now.HeldBytes) || moved(shown.WrittenBytes, now.WrittenBytes) || moved(shown.CompressedBytes, now.CompressedBytes))
}
