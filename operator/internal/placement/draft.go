package placement

import (
	"cmp"
	"math"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	// hostsRoom is the part of a store's room that no move takes from the volumes' growth.
	hostsRoom = 0.1
	// Copies start to move when that gives a store this much more room for each shard. So noise in the reports moves none.
	worthMoving = 1.03
)

// home is a store with the numbers of its shards.
type home struct {
	Store
	held []int
	// The least room for each shard that it has had in this draft.
	tightest float64
}

// each is the room for each shard, with some more of them. The pool is full when the shards outgrow the least.
func (h *home) each(more int) float64 {
	if len(h.held)+more == 0 {
		return math.Inf(1)
	}
	return max(0, h.Room.ForShards) / float64(len(h.held)+more)
}

// draft is a plan that is being revised.
type draft struct {
	shards     []v1alpha1.PlannedShard
	shardBytes float64
	// The most copies of a shard in one zone. Zero is no limit.
	perZone int
	stores  map[v1alpha1.ID]*home
	open    []*home
	// The least room for each shard that any store has had.
	tightest float64
}

func newDraft(shards []v1alpha1.PlannedShard, cluster Cluster, perZone int) *draft {
	d := &draft{shardBytes: cluster.ShardBytes, perZone: perZone, stores: map[v1alpha1.ID]*home{}, tightest: math.Inf(1)}
	usual := cluster.usualRoom()
	for _, store := range cluster.Stores {
		if store.Room.Total == 0 {
			store.Room = usual
		}
		d.stores[store.ID] = &home{Store: store, tightest: math.Inf(1)}
		if store.State == Open {
			d.open = append(d.open, d.stores[store.ID])
		}
	}
	for number, shard := range shards {
		for _, id := range shard.Homes {
			if d.stores[id] == nil {
				d.stores[id] = &home{Store: Store{ID: id, Domain: "store/" + string(id), Room: usual}, tightest: math.Inf(1)}
			}
			d.stores[id].held = append(d.stores[id].held, number)
		}
		d.shards = append(d.shards, v1alpha1.PlannedShard{Homes: slices.Clone(shard.Homes)})
	}
	for _, store := range d.stores {
		d.note(store)
	}
	return d
}

// fits says whether a store would be alone in its domain, and not one too many in its zone, in the place of one home.
func (d *draft) fits(number int, from, to *home) bool {
	inZone := 0
	for _, id := range d.shards[number].Homes {
		switch other := d.stores[id]; {
		case other == from:
		case other.Domain == to.Domain:
			return false
		case other.Zone == to.Zone && to.Zone != "":
			inZone++
		}
	}
	return d.perZone == 0 || inZone < d.perZone
}

// hasRoom says whether a store can take another's shard. It may cut into the hosts' room only if it ends no fuller than
// the giver was, or clearly less full than some other store. Else stores would follow each other's noise to the brim.
func (d *draft) hasRoom(from, to *home) bool {
	least := min(from.tightest, d.tightest*worthMoving)
	// A store that is past its room, as after the loss of a drive, is no measure for the others.
	if least < d.shardBytes {
		least = d.shardBytes / (1 - hostsRoom/2)
	}
	return to.Room.ForShards-float64(len(to.held)+1)*d.shardBytes >= to.Room.Total*hostsRoom || to.each(1) >= least
}

func (d *draft) move(number int, from, to *home) {
	homes := d.shards[number].Homes
	homes[slices.Index(homes, from.ID)] = to.ID
	from.held = slices.DeleteFunc(from.held, func(n int) bool { return n == number })
	to.held = append(to.held, number)
	d.note(to)
}

func (d *draft) note(store *home) {
	store.tightest = min(store.tightest, store.each(0))
	d.tightest = min(d.tightest, store.tightest)
}

// roomier puts first the store that would have the most room for each shard, with some more of them.
func roomier(more int) func(a, b *home) int {
	return func(a, b *home) int { return cmp.Or(cmp.Compare(b.each(more), a.each(more)), cmp.Compare(a.ID, b.ID)) }
}

// giveAway moves a copy to the roomiest store that can take it.
func (d *draft) giveAway(number int, from *home) bool {
	var best *home
	for _, to := range d.open {
		if to != from && (best == nil || roomier(1)(to, best) < 0) && d.hasRoom(from, to) && d.fits(number, from, to) {
			best = to
		}
	}
	if best != nil {
		d.move(number, from, best)
	}
	return best != nil
}

// succeed gives each store that was replaced its successor's place.
func (d *draft) succeed() (moved bool) {
	for number, shard := range d.shards {
		for _, id := range shard.Homes {
			from := d.stores[id]
			if to := d.stores[from.Successor]; to != nil && !slices.Contains(shard.Homes, to.ID) && d.hasRoom(from, to) {
				d.move(number, from, to)
				moved = true
			}
		}
	}
	return moved
}

// rehome replaces the homes that leave, and then those that share a domain or crowd a zone.
func (d *draft) rehome() (moved bool) {
	for number, shard := range d.shards {
		for _, id := range shard.Homes {
			if from := d.stores[id]; from.State == Leaving && d.giveAway(number, from) {
				moved = true
			}
		}
	}
	for number, shard := range d.shards {
		var misplaced []*home
		for _, id := range shard.Homes {
			if from := d.stores[id]; !d.fits(number, from, from) {
				misplaced = append(misplaced, from)
			}
		}
		slices.SortFunc(misplaced, roomier(0))
		for _, from := range slices.Backward(misplaced) {
			if !d.fits(number, from, from) && d.giveAway(number, from) {
				moved = true
			}
		}
	}
	return moved
}

// levelCopies moves one copy from the tightest store that can give one to the roomiest that can take it.
// The taker must be left with `gain` times the giver's room for each shard.
func (d *draft) levelCopies(gain float64) bool {
	takers := slices.SortedFunc(slices.Values(d.open), roomier(1))
	for _, from := range slices.Backward(slices.SortedFunc(slices.Values(d.open), roomier(0))) {
		for _, to := range takers {
			if to.each(1) <= from.each(0)*gain {
				break
			}
			if !d.hasRoom(from, to) {
				continue
			}
			// Starting somewhere else each time spreads the new store's partners.
			for i := range from.held {
				if number := from.held[(i+len(to.held))%len(from.held)]; d.fits(number, from, to) {
					d.move(number, from, to)
					return true
				}
			}
		}
	}
	return false
}

// settle makes all the moves that it can.
func (d *draft) settle() *draft {
	moved := d.succeed()
	for moved = d.rehome() || moved || d.levelCopies(worthMoving); moved; moved = d.succeed() || d.rehome() {
		for d.levelCopies(1) {
			continue
		}
	}
	return d
}

// stranded counts the copies that are still on stores that leave.
func (d *draft) stranded() (copies int) {
	for _, store := range d.stores {
		if store.State == Leaving {
			copies += len(store.held)
		}
	}
	return copies
}
