// Package placement decides which stores hold each shard.
package placement

import "orlop.io/orlop/api/v1alpha1"

// Initial places shards on at least `copies` members.
//
// Shards are dealt in rounds, in which each member leads one shard and holds `copies` of them. The
// distance from a primary to its other copies changes with each round, so that a member shares its
// shards evenly with all the others.
func Initial(members []v1alpha1.Member, copies, count int) []v1alpha1.Shard {
	n := len(members)
	shards := make([]v1alpha1.Shard, count)
	for number := range shards {
		round, primary := number/n, number%n
		inSync := []v1alpha1.ID{members[primary].Store}
		for k := range copies - 1 {
			distance := 1 + (round*(copies-1)+k)%(n-1)
			inSync = append(inSync, members[(primary+distance)%n].Store)
		}
		shards[number] = v1alpha1.Shard{Epoch: 1, Primary: inSync[0], InSync: inSync}
	}
	return shards
}
