package placement

import (
	"cmp"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// handover passes the lead of one shard.
type handover struct {
	number int
	from   v1alpha1.ID
}

// levelPrimaries takes one lead from a store that has many. It moves no data.
func (d *draft) levelPrimaries() bool {
	led := map[v1alpha1.ID][]int{}
	for number, shard := range d.shards {
		led[shard.Homes[0]] = append(led[shard.Homes[0]], number)
	}
	busiestFirst := slices.SortedFunc(slices.Values(d.open), func(a, b *home) int {
		return cmp.Or(cmp.Compare(len(led[b.ID]), len(led[a.ID])), cmp.Compare(a.ID, b.ID))
	})
	// A store that a busier one has searched in vain leads to no idler one.
	reached := map[v1alpha1.ID]handover{}
	return slices.ContainsFunc(busiestFirst, func(start *home) bool { return d.passLead(start.ID, led, reached) })
}

// passLead finds the shortest chain of handovers that ends at a store with two leads fewer, since
// that store may share no shard with the first.
func (d *draft) passLead(start v1alpha1.ID, led map[v1alpha1.ID][]int, reached map[v1alpha1.ID]handover) bool {
	reached[start] = handover{}
	for queue := []v1alpha1.ID{start}; len(queue) > 0; queue = queue[1:] {
		for _, number := range led[queue[0]] {
			for _, to := range d.shards[number].Homes {
				if _, seen := reached[to]; seen || d.stores[to].State != Open {
					continue
				}
				reached[to], queue = handover{number: number, from: queue[0]}, append(queue, to)
				if len(led[to])+2 > len(led[start]) {
					continue
				}
				for ; to != start; to = reached[to].from {
					homes := d.shards[reached[to].number].Homes
					i := slices.Index(homes, to)
					homes[0], homes[i] = homes[i], homes[0]
				}
				return true
			}
		}
	}
	return false
}
