package capacity

import (
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// Room is what a store has, in bytes as they are stored. It is zero where that is not known.
type Room struct {
	// Used or not.
	Total float64
	// The part of it that one map's shards may have, which other maps and pinned volumes leave.
	ForShards float64
}

// load is what one map's shards take. Stripes fall on shards at random, so all count as equal.
type load struct {
	spec *v1alpha1.ShardMapSpec
	// The bytes stored for a byte that is mapped, after compression and dedupe.
	ratio float64
	// The bytes stored for one copy of a shard.
	shard           float64
	planned, inSync map[v1alpha1.ID]int
}

func planned(spec *v1alpha1.ShardMapSpec) map[v1alpha1.ID]int {
	counts := map[v1alpha1.ID]int{}
	for _, shard := range spec.Plan.Shards {
		for _, store := range shard.Homes {
			counts[store]++
		}
	}
	return counts
}

func (l *load) report(home Home) v1alpha1.MapReport {
	return home.report.MapReport(l.spec.ReplicationFactor)
}

// held is what a home's copies would take if they shrank as the others' do.
func (l *load) held(home Home) float64 { return float64(l.report(home).MappedBytes) * l.ratio }

// toFetch is what a home has yet to store for the shards that the plan gives it.
func (l *load) toFetch(home Home) float64 {
	if l.planned[home.Store] <= l.inSync[home.Store] && l.report(home).Resyncing == 0 {
		return 0
	}
	return max(0, float64(l.planned[home.Store])*l.shard-l.held(home))
}

func (p *Pool) loads() (loads []*load) {
	for _, spec := range p.Maps {
		l := &load{spec: spec, planned: planned(spec), inSync: map[v1alpha1.ID]int{}}
		for _, shard := range spec.Shards {
			for _, store := range shard.InSync {
				l.inSync[store]++
			}
		}
		var mapped, stored, shards float64
		for _, home := range l.samples(p.reported(spec.Members)) {
			report, pool := l.report(home), home.report.Pool
			mapped, shards = mapped+float64(report.MappedBytes), shards+float64(l.inSync[home.Store])+float64(report.Shedding)
			stored += float64(pool.StoredBytes) * float64(report.MappedBytes) / float64(max(1, pool.MappedBytes))
		}
		if mapped > 0 {
			l.ratio, l.shard = stored/mapped, stored/shards
		}
		loads = append(loads, l)
	}
	return loads
}

// samples are the homes whose data is that of their in-sync shards and no more, or else the one with the most of those.
func (l *load) samples(homes []Home) []Home {
	homes = slices.DeleteFunc(homes, func(home Home) bool { return l.inSync[home.Store] == 0 })
	atRest := slices.DeleteFunc(slices.Clone(homes), func(home Home) bool {
		report := l.report(home)
		return report.Version != l.spec.Version || report.Resyncing > 0 || report.Shedding > 0
	})
	if len(atRest) > 0 || len(homes) == 0 {
		return atRest
	}
	return []Home{slices.MaxFunc(homes, func(a, b Home) int { return l.inSync[a.Store] - l.inSync[b.Store] })}
}

// Rooms gives each member's room for the map of one replication factor, and what a copy of one of its shards takes.
// Reserves count as if they were full. Neither changes while shards move, so a plan stands until the data changes.
func (p *Pool) Rooms(members []v1alpha1.Member, copies int32) (rooms map[v1alpha1.ID]Room, shardBytes float64) {
	shared, pinned := map[int32]float64{}, map[v1alpha1.Member]float64{}
	for _, volume := range p.reserves() {
		lacks := max(0, float64(volume.Spec.SizeBytes)*withHeaders-float64(volume.Status.Usage.CompressedBytes))
		if volume.Spec.Pinned != nil {
			pinned[*volume.Spec.Pinned] += lacks
		} else {
			shared[volume.Spec.ReplicationFactor] += lacks / float64(p.Cluster.Spec.Shards)
		}
	}
	rooms, shardBytes = map[v1alpha1.ID]Room{}, shared[copies]
	loads := p.loads()
	for _, l := range loads {
		if l.spec.ReplicationFactor == copies {
			shardBytes += l.shard
		}
	}
	for _, home := range p.reported(members) {
		room := Room{Total: home.room(), ForShards: float64(home.report.Pool.AvailableBytes) - pinned[home.Member]}
		for _, l := range loads {
			if room.ForShards += l.held(home); l.spec.ReplicationFactor != copies {
				room.ForShards -= float64(l.planned[home.Store]) * (l.shard + shared[l.spec.ReplicationFactor])
			}
		}
		rooms[home.Store] = room
	}
	return rooms, shardBytes
}
