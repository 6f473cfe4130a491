package placement

import (
	"math"

	"orlop.io/orlop/api/v1alpha1"
)

// price is what spreading over zones may cost, against a plan that ignores them.
type price struct {
	// With this part of that plan's room, it costs next to nothing.
	free float64
	// Otherwise it must keep this part, and leave no store fuller than `fill`.
	room, fill float64
}

// Keeping a spread is allowed more than making one, so that a cluster near a limit does not go back and forth.
var (
	toSpread     = price{free: 0.95, room: 0.25, fill: 0.70}
	toStaySpread = price{free: 0.90, room: 0.20, fill: 0.85}
)

// PerZone is the most copies of a shard that one zone needs to have. It is `copies` with under two zones.
func (c Cluster) PerZone(copies int) int {
	zones := map[string]bool{}
	for _, store := range c.Stores {
		if store.Zone != "" && store.State != Leaving {
			zones[store.Zone] = true
		}
	}
	return (copies-1)/max(1, len(zones)) + 1
}

// Crowded counts the shards that have more than `perZone` homes in one zone.
func (c Cluster) Crowded(shards []v1alpha1.PlannedShard, perZone int) (count int) {
	zones := map[v1alpha1.ID]string{}
	for _, store := range c.Stores {
		zones[store.ID] = store.Zone
	}
	for _, shard := range shards {
		homes, most := map[string]int{}, 0
		for _, id := range shard.Homes {
			if zone := zones[id]; zone != "" {
				homes[zone]++
				most = max(most, homes[zone])
			}
		}
		if most > perZone {
			count++
		}
	}
	return count
}

// spread is the plan with the fewest copies in a zone that room allows. Every volume is on every shard,
// so a spread that leaves out some shards would protect none, and is not made.
func (c Cluster) spread(shards []v1alpha1.PlannedShard) *draft {
	loose, copies := newDraft(shards, c, 0).settle(), len(shards[0].Homes)
	looseRoom, _ := loose.limits()
	for perZone := c.PerZone(copies); perZone < copies; perZone++ {
		allowed := toSpread
		if c.Crowded(shards, perZone) == 0 {
			allowed = toStaySpread
		}
		d := newDraft(shards, c, perZone).settle()
		room, fill := d.limits()
		affordable := room >= looseRoom*allowed.free || room >= looseRoom*allowed.room && fill <= allowed.fill
		if affordable && c.Crowded(d.shards, perZone) == 0 && d.stranded() <= loose.stranded() {
			return d
		}
	}
	return loose
}

// limits gives the least room that a store has for each shard, and the part of its room that the fullest has used.
func (d *draft) limits() (room, fill float64) {
	room = math.Inf(1)
	for _, store := range d.stores {
		if len(store.held) > 0 && store.State != Leaving {
			left := store.Room.ForShards - float64(len(store.held))*d.shardBytes
			room, fill = min(room, store.each(0)), max(fill, 1-left/store.Room.Total)
		}
	}
	return room, fill
}
