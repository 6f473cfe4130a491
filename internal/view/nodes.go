package view

import (
	"maps"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// NodeState sums up a node.
type NodeState string

// The states.
const (
	Up        NodeState = "up"
	Down      NodeState = "down"
	Resyncing NodeState = "resyncing"
	Leaving   NodeState = "leaving"
	Unused    NodeState = "stores nothing"
)

// Node is one that runs an agent or should hold copies.
type Node struct {
	Name  string
	State NodeState
	// What it stores or keeps, of what it could.
	Used, Room int64
	// The shards that it should hold, and those of them that it does.
	Shards, InSync int
}

// Lacking is true for a node that has shards to fetch.
func (n Node) Lacking() bool { return n.InSync < n.Shards }

// ListNodes sorts by name.
func (c *Cluster) ListNodes(reports []v1alpha1.StorageNode) (list []Node) {
	nodes := map[string]Node{}
	for i := range reports {
		node := Node{State: Unused}
		if pool := reports[i].Status.Pool; pool != nil {
			node.Used, node.Room = pool.StoredBytes+pool.KeptBytes, pool.StoredBytes+pool.AvailableBytes
		}
		nodes[reports[i].Name] = node
	}
	planned, held := c.shardCounts()
	for _, member := range c.Status.Nodes {
		node := nodes[member.Name]
		switch node.Shards, node.InSync = planned[member.Name], held[member.Name]; {
		case !c.isActive(member.Name):
			node.State = Down
		case member.Leaving:
			node.State = Leaving
		case node.Lacking():
			node.State = Resyncing
		default:
			node.State = Up
		}
		nodes[member.Name] = node
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		node := nodes[name]
		node.Name = name
		list = append(list, node)
	}
	return list
}

func (c *Cluster) shardCounts() (planned, held map[string]int) {
	planned, held = map[string]int{}, map[string]int{}
	for i := range c.Maps {
		spec, nodes := &c.Maps[i].Spec, map[v1alpha1.ID]string{}
		for _, member := range spec.Members {
			nodes[member.Store] = member.Node
		}
		for number, shard := range spec.Plan.Shards {
			for _, home := range shard.Homes {
				if planned[nodes[home]]++; slices.Contains(spec.Shards[number].InSync, home) {
					held[nodes[home]]++
				}
			}
		}
	}
	return planned, held
}
