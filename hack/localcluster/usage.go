package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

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
	err = await(ctx, 10*time.Minute, func(ctx context.Context) error {
		copies, purging := volumeCopies(ctx, api)
		statuses, destaging := c.destage(ctx)
		total = c.sum(statuses, copies)
		return cmp.Or(destaging, purging)
	})
	return total, err
}

// destage has every engine destage, and returns their statuses once none has a backlog.
func (c *cluster) destage(ctx context.Context) (statuses []*enginepb.Status, waiting error) {
	for i, n := range c.nodes() {
		if !n.engine().alive() {
			return nil, fmt.Errorf("%s is down, so its drives cannot be counted. Run: hack/local start %d", n.name, i+1)
		}
		status, err := n.serving(ctx)
		if err == nil {
			status, err = n.client().Destage(ctx)
		}
		if err == nil && status.GetBacklogBytes() > 0 {
			err = pending("%s to destage %d bytes", n.name, status.GetBacklogBytes())
		}
		if err != nil && !errors.As(err, new(pendingError)) {
			return nil, err
		}
		waiting = cmp.Or(waiting, err)
		statuses = append(statuses, status)
	}
	return statuses, waiting
}

// volumeCopies maps ids to replication factors. A deleted volume's object goes once every node has purged it.
func volumeCopies(ctx context.Context, api client.Client) (map[uint64]uint64, error) {
	var volumes v1alpha1.VolumeList
	if err := api.List(ctx, &volumes); err != nil {
		return nil, err
	}
	copies := map[uint64]uint64{}
	for _, volume := range volumes.Items {
		if volume.Spec.DeleteData {
			return nil, pending("volume %q to be purged", volume.Name)
		}
		copies[volume.Spec.ID.Uint64()] = uint64(volume.Spec.ReplicationFactor)
	}
	return copies, nil
}

func (c *cluster) sum(statuses []*enginepb.Status, copies map[uint64]uint64) (total usage) {
	mapped := map[uint64]uint64{}
	for _, status := range statuses {
		total.StoredBytes += status.GetPool().GetStoredBytes()
		for _, volume := range status.GetVolumes() {
			mapped[volume.GetId()] += volume.GetMappedBytes()
		}
	}
	for id, bytes := range mapped {
		// A volume keeps its data when its object is lost.
		total.LogicalBytes += bytes / cmp.Or(copies[id], uint64(c.copies()))
	}
	return total
}
