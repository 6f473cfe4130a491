package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

type plan = []v1alpha1.PlannedShard

// openStores are each in their own domain.
func openStores(count int) (stores []Store) {
	list, _ := members(count)
	for _, member := range list {
		stores = append(stores, Store{ID: member.Store, Domain: string(member.Store), State: Open})
	}
	return stores
}

func revise(shards plan, stores []Store) plan { return Cluster{Stores: stores}.Revise(shards) }

func first(stores []Store, copies, count int) plan {
	list, _ := members(len(stores))
	return revise(Initial(list, copies, count), stores)
}

func tally(shards plan, stores []Store) (held, led map[v1alpha1.ID]int) {
	held, led = map[v1alpha1.ID]int{}, map[v1alpha1.ID]int{}
	for _, store := range stores {
		held[store.ID], led[store.ID] = 0, 0
	}
	for _, shard := range shards {
		led[shard.Homes[0]]++
		for _, home := range shard.Homes {
			held[home]++
		}
	}
	return held, led
}

func moves(before, after plan) (count int) {
	for number, shard := range after {
		for _, home := range shard.Homes {
			if !slices.Contains(before[number].Homes, home) {
				count++
			}
		}
	}
	return count
}

func TestANodeThatComesOrGoesMovesLittleMoreThanItsShare(t *testing.T) {
	for copies := 1; copies <= 3; copies++ {
		for _, nodes := range []int{3, 4, 5, 9, 20} {
			t.Run(fmt.Sprint(copies, " copies on ", nodes), func(t *testing.T) {
				stores, share := openStores(nodes+1), 256*copies/(nodes+1)
				before := first(stores[:nodes], copies, 256)
				check := func(after plan, staying []Store, most int) {
					held, led := tally(after, staying)
					require.Len(t, held, len(staying))
					require.LessOrEqual(t, spread(held), 1)
					require.LessOrEqual(t, spread(led), 1)
					require.LessOrEqual(t, moves(before, after), most)
					before = after
				}
				check(revise(before, stores), stores, share+1)
				stores[0].State = Leaving
				check(revise(before, stores), stores[1:], share*5/4)
			})
		}
	}
}

func TestWhatMovesNothing(t *testing.T) {
	stores := openStores(4)
	before := first(stores[:3], 3, 256)
	stores[1].State = Leaving
	require.Equal(t, before, revise(before, stores[:3]), "no other store can take its shards")

	before = first(openStores(4), 3, 256)
	stores[1].State = Waiting
	require.Equal(t, before, revise(before, stores), "it may come back")
}

func TestASuccessorTakesExactlyItsForerunnersShards(t *testing.T) {
	stores := openStores(6)
	before := first(stores[:5], 3, 256)
	stores[2].State, stores[2].Successor, stores[5].Domain = Leaving, stores[5].ID, stores[2].Domain
	after := revise(before, stores)
	for number, shard := range before {
		if i := slices.Index(shard.Homes, stores[2].ID); i >= 0 {
			shard.Homes[i] = stores[5].ID
		}
		require.Equal(t, shard, after[number])
	}
}

func TestRandomHistories(t *testing.T) {
	emptied, stuck := 0, 0
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		copies, racks := 1+random.IntN(3), 2+random.IntN(5)
		stores := openStores(3 + random.IntN(10))
		for i := range stores {
			stores[i].Domain = fmt.Sprint(random.IntN(racks))
		}
		shards := first(stores[:3], copies, 1+random.IntN(128))
		for range 8 {
			changed := &stores[random.IntN(len(stores))]
			if changed.State = State(random.IntN(3)); random.IntN(4) == 0 {
				changed.Domain = fmt.Sprint(random.IntN(racks))
			}
			before, _ := tally(shards, stores)
			shards = revise(shards, stores)
			require.Zero(t, moves(shards, revise(shards, stores)), "seed %d", seed)
			require.Equal(t, shards, revise(shards, stores), "seed %d", seed)

			held, _ := tally(shards, stores)
			byID, open := map[v1alpha1.ID]Store{}, map[string]bool{}
			for _, store := range stores {
				if byID[store.ID] = store; store.State == Open {
					open[store.Domain] = true
				} else {
					require.LessOrEqual(t, held[store.ID], before[store.ID], "seed %d", seed)
				}
			}
			for _, shard := range shards {
				domains := map[string]bool{}
				for _, home := range shard.Homes {
					domains[byID[home].Domain] = true
					require.False(t, len(open) >= copies && byID[home].State == Leaving, "seed %d", seed)
				}
				require.Len(t, slices.Compact(slices.Sorted(slices.Values(shard.Homes))), copies, "seed %d", seed)
				require.True(t, len(open) < copies || len(domains) == copies, "seed %d", seed)
			}
			if len(open) < copies {
				stuck++
			} else if changed.State == Leaving && before[changed.ID] > 0 {
				emptied++
			}
		}
	}
	require.Greater(t, min(emptied, stuck), 50)
}
