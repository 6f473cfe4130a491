package main

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// starvedWait is how long work may stand still before a node that is down gets the blame.
const starvedWait = 15 * time.Second

// unlessStarved ends work that stands still while a shard cannot take writes. Such a shard alone
// is no reason to fail, because it holds up only work that needs its unfinished writes.
func (c *cluster) unlessStarved(ctx context.Context, api client.Client, work func(ctx context.Context, progressed func()) error) error {
	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var moved atomic.Bool
	go func() {
		for since := time.Now(); watched.Err() == nil; time.Sleep(time.Second) {
			if moved.Swap(false) {
				since = time.Now()
			} else if time.Since(since) > starvedWait {
				if err := c.checkCopies(watched, api); err != nil {
					cancel(err)
				}
			}
		}
	}()
	err := work(watched, func() { moved.Store(true) })
	if err != nil && ctx.Err() == nil && watched.Err() != nil {
		return context.Cause(watched)
	}
	return err
}

// checkCopies names a node without which some shard cannot reach minCopies.
func (c *cluster) checkCopies(ctx context.Context, api client.Client) error {
	// The work itself tells of an API that does not answer.
	shards, _ := c.shardMap(ctx, api)
	if shards == nil {
		return nil
	}
	// The numbers of the nodes that are down, by store.
	down := map[v1alpha1.ID]int{}
	for i, n := range c.nodes() {
		for _, member := range shards.Members {
			if member.Node == n.name && !n.answers(ctx) {
				down[member.Store] = i + 1
			}
		}
	}
	runs := func(store v1alpha1.ID) bool { return down[store] == 0 }
	for i, shard := range shards.Shards {
		stores := slices.Clone(shard.InSync)
		// Other homes can catch up only from a copy that runs.
		if slices.ContainsFunc(stores, runs) {
			stores = slices.Compact(slices.Sorted(slices.Values(slices.Concat(stores, shards.Plan.Shards[i].Homes))))
		}
		missing := slices.DeleteFunc(slices.Clone(stores), runs)
		if have := len(stores) - len(missing); have < int(shards.Plan.MinCopies) && len(missing) > 0 {
			number := down[missing[0]]
			return fmt.Errorf("shard %d cannot finish its writes: it needs %d running copies and has %d, because %s is down. Run: hack/local start %d",
				i, shards.Plan.MinCopies, have, c.nodes()[number-1].name, number)
		}
	}
	return nil
}
