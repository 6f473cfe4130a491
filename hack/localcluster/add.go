package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
)

// addNode does not wait for the node's share of the shards to move.
func (c *cluster) addNode(ctx context.Context) error {
	if err := c.enter(); err != nil {
		return err
	}
	unlock, err := lock(ctx, ".", syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	if err := c.enterRunning(); err != nil {
		return err
	}
	if c.Nodes == maxNodes {
		return fmt.Errorf("the cluster has %d nodes, the most that a local one can", maxNodes)
	}
	api, err := newAPIClient()
	if err != nil {
		return err
	}
	c.Nodes++
	n := c.nodes()[c.Nodes-1]
	if err := os.MkdirAll(n.name, 0o755); err != nil {
		return err
	}
	if err := c.applyObjects(ctx, api, []node{n}); err != nil {
		return err
	}
	// Saved before anything starts, so that `down` finds it.
	if err := c.save(); err != nil {
		return err
	}
	if err := errors.Join(c.startEngine(n), c.startAgent(n)); err != nil {
		return err
	}
	return n.awaitStart(ctx, nil)
}
