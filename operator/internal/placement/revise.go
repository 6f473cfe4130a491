package placement

import (
	"slices"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/capacity"
)

// State is what a plan may do with a store.
type State int

// The states. A home that is not listed as a store counts as Leaving.
const (
	// Leaving gives up each shard that another store can take.
	Leaving State = iota
	// Waiting is down, and may come back. It keeps its shards and gets no more.
	Waiting
	// Open gives and takes shards.
	Open
)

// Store is a possible home.
type Store struct {
	ID v1alpha1.ID
	// No two copies of a shard are put in one.
	Domain string
	// Copies are spread over these as far as room allows. Empty where it is not known.
	Zone  string
	State State
	// The store that takes all its shards, as after a wipe.
	Successor v1alpha1.ID
	Room      capacity.Room
}

// Cluster is where the shards of one map can go.
type Cluster struct {
	Stores []Store
	// What one copy of a shard takes.
	ShardBytes float64
}

// usualRoom stands in for that of a store which has not reported.
func (c Cluster) usualRoom() capacity.Room {
	var sum capacity.Room
	var known float64
	for _, store := range c.Stores {
		if store.Room.Total > 0 {
			sum.Total, sum.ForShards, known = sum.Total+store.Room.Total, sum.ForShards+store.Room.ForShards, known+1
		}
	}
	if known == 0 {
		return capacity.Room{Total: 1, ForShards: 1}
	}
	return capacity.Room{Total: sum.Total / known, ForShards: sum.ForShards / known}
}

// Revise changes as few homes as it can to empty the leaving stores, keep each shard's homes in different
// domains and zones, and give the open stores shards in proportion to their room. It gives no store more than fits.
func (c Cluster) Revise(shards []v1alpha1.PlannedShard) []v1alpha1.PlannedShard {
	d := c.spread(shards)
	for d.levelPrimaries() {
		continue
	}
	return d.shards
}

// Rebuild tries out the loss of a store. It gives the bytes that each of the others would take, and the reason why
// some copies would stay behind, if any would.
func (c Cluster) Rebuild(shards []v1alpha1.PlannedShard, lost v1alpha1.ID) (taken map[v1alpha1.ID]float64, obstacle string) {
	d, taken := newDraft(shards, c, 0), map[v1alpha1.ID]float64{}
	from := d.stores[lost]
	if from == nil {
		return taken, ""
	}
	for _, number := range slices.Clone(from.held) {
		homes := d.shards[number].Homes
		switch place := slices.Index(homes, lost); {
		case d.giveAway(number, from):
			taken[homes[place]] += d.shardBytes
		case slices.ContainsFunc(d.open, func(to *home) bool { return to != from && d.fits(number, from, to) }):
			obstacle = v1alpha1.ReasonNoRoom
		default:
			return taken, v1alpha1.ReasonNoSpareNode
		}
	}
	return taken, obstacle
}
