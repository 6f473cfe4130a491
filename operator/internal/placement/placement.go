// Package placement decides which stores hold each shard.
package placement

import "orlop.io/orlop/api/v1alpha1"

// Initial places shards on at least `copies` members, with no regard to failure domains.
//
// Shards are dealt in rounds, in which each member leads one shard and holds `copies` of them. The
// distance from a primary to its other copies changes with each round, so that a member shares its
// shards evenly with all the others.
func Initial(members []v1alpha1.Member, copies, count int) []v1alpha1.PlannedShard {
	n := len(members)
	shards := make([]v1alpha1.PlannedShard, count)
	for number := range shards {
		round, primary := number/n, number%n
		homes := []v1alpha1.ID{members[primary].Store}
		for k := range copies - 1 {
			distance := 1 + (round*(copies-1)+k)%(n-1)
			homes = append(homes, members[(primary+distance)%n].Store)
		}
		shards[number] = v1alpha1.PlannedShard{Homes: homes}
	}
	return shards
}
