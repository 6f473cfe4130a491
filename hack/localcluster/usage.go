package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// evictionWait covers the slowest eviction, that of a node which its peers have never heard.
const evictionWait = 20 * time.Second

// usage is what `usage` prints.
type usage struct {
	LogicalBytes uint64 `json:"logicalBytes"`
	StoredBytes  uint64 `json:"storedBytes"`
}

func (c *cluster) usage(ctx context.Context) (total usage, err error) {
	if err := c.enterRunning(); err != nil {
		return total, err
	}
	api, err := newAPIClient()
	if err != nil {
		return total, err
	}
	err = c.unlessStarved(ctx, api, func(ctx context.Context, progressed func()) error {
		seen := map[string]bool{}
		return await(ctx, 10*time.Minute, func(ctx context.Context) (err error) {
			// What is awaited has figures, so a new text is progress.
			if total, err = c.measure(ctx, api); err != nil && !seen[err.Error()] {
				seen[err.Error()] = true
				progressed()
			}
			return err
		})
	})
	return total, err
}

// measure is pending until the running nodes have nothing left to do.
func (c *cluster) measure(ctx context.Context, api client.Client) (usage, error) {
	shards, up, err := c.awaitEvictions(ctx, api)
	if err != nil {
		return usage{}, err
	}
	statuses, err := destage(ctx, up)
	if err == nil {
		err = checkSettled(shards, statuses)
	}
	if err == nil {
		err = checkPurged(ctx, api, statuses)
	}
	var all v1alpha1.ShardMapList
	if err == nil {
		err = api.List(ctx, &all)
	}
	return sum(all.Items, statuses), err
}

// awaitEvictions returns the nodes that are up, once the map counts on no other.
func (c *cluster) awaitEvictions(ctx context.Context, api client.Client) (shards *v1alpha1.ShardMapSpec, up []node, err error) {
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		if shards, err = c.shardMap(ctx, api); err != nil {
			return nil, nil, err
		}
		up = slices.DeleteFunc(c.nodes(), func(n node) bool { return !n.answers(ctx) })
		missing := slices.IndexFunc(c.nodes(), func(n node) bool { return !slices.Contains(up, n) && n.activeIn(shards) })
		if missing < 0 {
			return shards, up, nil
		}
		if len(up) == 0 || time.Since(began) > evictionWait {
			return nil, nil, fmt.Errorf("%s is down, and the others cannot go on without it. Run: hack/local start %d",
				c.nodes()[missing].name, missing+1)
		}
	}
}

// destage has every engine destage, and returns their statuses once none has a backlog.
func destage(ctx context.Context, nodes []node) (statuses map[string]*enginepb.Status, waiting error) {
	statuses = map[string]*enginepb.Status{}
	for _, n := range nodes {
		status, err := n.serving(ctx)
		if err == nil {
			engine := n.client()
			status, err = engine.Destage(ctx)
			engine.Close()
		}
		if err == nil && status.GetBacklogBytes() > 0 {
			err = pending("%s to destage %d bytes", n.name, status.GetBacklogBytes())
		}
		if err != nil && !errors.As(err, new(pendingError)) {
			return nil, err
		}
		waiting, statuses[n.name] = cmp.Or(waiting, err), status
	}
	return statuses, waiting
}

// checkPurged asks the engines too, since a volume's object goes without waiting for evicted nodes.
func checkPurged(ctx context.Context, api client.Client, statuses map[string]*enginepb.Status) error {
	var volumes v1alpha1.VolumeList
	if err := api.List(ctx, &volumes); err != nil {
		return err
	}
	deleted, holders := map[uint64]bool{}, map[uint64]string{}
	for _, volume := range volumes.Items {
		deleted[volume.Spec.ID.Uint64()] = volume.Spec.DeleteData
	}
	for name, status := range statuses {
		for _, volume := range status.GetVolumes() {
			if volume.GetPurged() {
				deleted[volume.GetId()] = true
			} else {
				holders[volume.GetId()] = name
			}
		}
	}
	for id, name := range holders {
		if deleted[id] {
			return pending("%s to purge volume %016x", name, id)
		}
	}
	return nil
}

// sum divides what each map's volumes have mapped by the mean number of copies that were counted. That is
// exact when every shard has as many of them.
func sum(shardMaps []v1alpha1.ShardMap, statuses map[string]*enginepb.Status) (total usage) {
	mapped := func(status *enginepb.Status, onMap uint32) (bytes uint64) {
		for _, volume := range status.GetVolumes() {
			if volume.GetMap() == onMap {
				bytes += volume.GetMappedBytes()
			}
		}
		return bytes
	}
	for _, status := range statuses {
		total.StoredBytes += status.GetPool().GetStoredBytes()
		total.LogicalBytes += mapped(status, enginepb.PinnedMap)
	}
	for _, m := range shardMaps {
		var bytes, copies uint64
		for _, status := range statuses {
			var held uint64
			for _, shard := range m.Spec.Shards {
				if slices.Contains(shard.InSync, v1alpha1.NewID(status.GetStore())) {
					held++
				}
			}
			if copies += held; held > 0 {
				bytes += mapped(status, uint32(m.Spec.ReplicationFactor))
			}
		}
		total.LogicalBytes += bytes * uint64(len(m.Spec.Shards)) / max(copies, 1)
	}
	return total
}
