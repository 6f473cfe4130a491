package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// shardMap returns the map that the local cluster's volumes use.
func (c *cluster) shardMap(ctx context.Context, api client.Client) (*v1alpha1.ShardMapSpec, error) {
	var maps v1alpha1.ShardMapList
	if err := api.List(ctx, &maps); err != nil {
		return nil, err
	}
	for _, m := range maps.Items {
		if int(m.Spec.ReplicationFactor) == c.Copies {
			return &m.Spec, nil
		}
	}
	return nil, fmt.Errorf("there is no ShardMap for %d copies. Restore it", c.Copies)
}

func (n node) activeIn(shards *v1alpha1.ShardMapSpec) bool {
	return slices.ContainsFunc(shards.Members, func(m v1alpha1.Member) bool {
		return m.Node == n.name && slices.Contains(shards.Active, m.Store)
	})
}

// answers is false for an engine that is dead or frozen. One that has just started gets a moment.
func (n node) answers(ctx context.Context) bool {
	engine := n.client()
	defer engine.Close()
	return n.engine().alive() && await(ctx, 2*time.Second, func(ctx context.Context) error {
		if _, err := engine.Status(ctx); err != nil {
			return pending("%s's engine: %v", n.name, err)
		}
		return nil
	}) == nil
}

// checkSettled is pending until every copy is where it is planned, and nowhere else. It leaves out
// what needs a node that is down, which is one without a status.
func checkSettled(shards *v1alpha1.ShardMapSpec, statuses map[string]*enginepb.Status) error {
	running := map[v1alpha1.ID]bool{}
	for _, status := range statuses {
		running[v1alpha1.NewID(status.GetStore())] = true
	}
	down := func(store v1alpha1.ID) bool { return !running[store] }
	whole := true
	for i, shard := range shards.Shards {
		homes := shards.Plan.Shards[i].Homes
		// A surplus copy stays until every home has the shard.
		complete := !slices.ContainsFunc(slices.Concat(homes, shard.InSync), down)
		whole = whole && complete
		fetching := !down(shard.Primary) && slices.ContainsFunc(homes, func(home v1alpha1.ID) bool {
			return running[home] && !slices.Contains(shard.InSync, home)
		})
		if fetching || complete && len(shard.InSync) != len(homes) {
			return pending("shard %d to reach its planned stores", i)
		}
	}
	for name, status := range statuses {
		if !slices.ContainsFunc(shards.Active, func(id v1alpha1.ID) bool { return id.Uint64() == status.GetStore() }) {
			return pending("%s to join the shard map", name)
		}
		if !slices.ContainsFunc(status.GetMaps(), func(m *enginepb.MapStatus) bool {
			return m.GetId() == uint32(shards.ReplicationFactor) &&
				m.GetVersion() == uint64(shards.Version) && m.GetPlan() == uint64(shards.Plan.Version) &&
				(!whole || m.GetResyncing() == 0 && m.GetShedding() == 0)
		}) {
			return pending("%s to catch up: %v", name, status.GetMaps())
		}
	}
	return nil
}
