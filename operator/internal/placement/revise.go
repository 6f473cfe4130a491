package placement

import (
	"cmp"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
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
	ID     v1alpha1.ID
	Domain string
	State  State
	// The store that takes all its shards, as after a wipe.
	Successor v1alpha1.ID
}

// draft is a plan that is being revised.
type draft struct {
	shards []v1alpha1.PlannedShard
	stores map[v1alpha1.ID]Store
	open   []v1alpha1.ID
	// The numbers of each store's shards.
	held map[v1alpha1.ID][]int
}

// Revise changes as few homes as it can to empty the leaving stores, keep each shard's homes in
// different domains, and even out the open stores. It changes nothing in a plan that it has made.
func Revise(shards []v1alpha1.PlannedShard, stores []Store) []v1alpha1.PlannedShard {
	d := &draft{stores: map[v1alpha1.ID]Store{}, held: map[v1alpha1.ID][]int{}}
	for _, store := range stores {
		d.stores[store.ID] = store
		if store.State == Open {
			d.open = append(d.open, store.ID)
		}
	}
	for number, shard := range shards {
		homes := slices.Clone(shard.Homes)
		for i, home := range homes {
			if next := d.stores[home].Successor; next != "" && !slices.Contains(homes, next) {
				homes[i] = next
			}
			d.held[homes[i]] = append(d.held[homes[i]], number)
		}
		d.shards = append(d.shards, v1alpha1.PlannedShard{Homes: homes})
	}
	for moved := true; moved; {
		moved = d.rehome()
		for d.levelCopies() {
			moved = true
		}
	}
	for d.levelPrimaries() {
		continue
	}
	return d.shards
}

// fits says whether a store would be alone in its domain if it took the place of one home.
func (d *draft) fits(number int, from, to v1alpha1.ID) bool {
	return !slices.ContainsFunc(d.shards[number].Homes, func(home v1alpha1.ID) bool {
		store, known := d.stores[home]
		return home != from && known && store.Domain == d.stores[to].Domain
	})
}

func (d *draft) move(number int, from, to v1alpha1.ID) {
	homes := d.shards[number].Homes
	homes[slices.Index(homes, from)] = to
	d.held[from] = slices.DeleteFunc(d.held[from], func(n int) bool { return n == number })
	d.held[to] = append(d.held[to], number)
}

func (d *draft) emptiestFirst() []v1alpha1.ID {
	return slices.SortedFunc(slices.Values(d.open), func(a, b v1alpha1.ID) int {
		return cmp.Or(cmp.Compare(len(d.held[a]), len(d.held[b])), cmp.Compare(a, b))
	})
}

// rehome replaces the homes that leave, and then those that share a domain with another.
func (d *draft) rehome() (moved bool) {
	for _, leaving := range []bool{true, false} {
		for number, shard := range d.shards {
			for _, home := range slices.Backward(shard.Homes) {
				if leaving && d.stores[home].State != Leaving || !leaving && d.fits(number, home, home) {
					continue
				}
				takers := d.emptiestFirst()
				if i := slices.IndexFunc(takers, func(to v1alpha1.ID) bool { return d.fits(number, home, to) }); i >= 0 {
					d.move(number, home, takers[i])
					moved = true
				}
			}
		}
	}
	return moved
}

// levelCopies moves one copy from the fullest store that can give one to the emptiest that can take it.
func (d *draft) levelCopies() bool {
	order := d.emptiestFirst()
	for _, from := range slices.Backward(order) {
		for _, to := range order {
			held := d.held[from]
			if len(held) < len(d.held[to])+2 {
				break
			}
			// Starting somewhere else each time spreads the new store's partners.
			for i := range held {
				if number := held[(i+len(d.held[to]))%len(held)]; d.fits(number, from, to) {
					d.move(number, from, to)
					return true
				}
			}
		}
	}
	return false
}
