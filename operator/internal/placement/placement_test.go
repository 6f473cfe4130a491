package placement

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func spread(counts map[v1alpha1.ID]int) int {
	values := slices.Collect(maps.Values(counts))
	return slices.Max(values) - slices.Min(values)
}

func members(count int) (list []v1alpha1.Member, zeros map[v1alpha1.ID]int) {
	zeros = map[v1alpha1.ID]int{}
	for i := range count {
		list = append(list, v1alpha1.Member{Store: v1alpha1.NewID(uint64(i + 1))})
		zeros[list[i].Store] = 0
	}
	return list, zeros
}

func TestCopiesAreDistinctAndBalanced(t *testing.T) {
	for copies := 1; copies <= 3; copies++ {
		for nodes := copies; nodes <= 66; nodes++ {
			for _, count := range []int{1, 7, 256, 1024} {
				list, led := members(nodes)
				held := maps.Clone(led)
				shards := Initial(list, copies, count)
				require.Len(t, shards, count)
				for _, shard := range shards {
					distinct := slices.Compact(slices.Sorted(slices.Values(shard.Homes)))
					if len(distinct) != copies {
						t.Fatalf("%d copies on %d nodes gave %+v", copies, nodes, shard)
					}
					led[shard.Homes[0]]++
					for _, store := range shard.Homes {
						held[store]++
					}
				}
				require.Len(t, held, nodes)
				require.LessOrEqual(t, spread(led), 1, "%d nodes", nodes)
				require.LessOrEqual(t, spread(held), copies, "%d nodes", nodes)
			}
		}
	}
}

func TestAPrimarySendsToAllOthersEvenly(t *testing.T) {
	list, partners := members(8)
	delete(partners, list[0].Store)
	for _, shard := range Initial(list, 3, 256) {
		if shard.Homes[0] == list[0].Store {
			partners[shard.Homes[1]]++
			partners[shard.Homes[2]]++
		}
	}
	require.LessOrEqual(t, spread(partners), 1)
}
