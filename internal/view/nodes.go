package view

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"orlop.io/orlop/api/v1alpha1"
)

// NodeState sums up a node.
type NodeState string

// The states.
const (
	Up        NodeState = "up"
	Down      NodeState = "down"
	Resyncing NodeState = "resyncing"
	Unseen    NodeState = "unknown"
	Filled    NodeState = "full"
	Waiting   NodeState = "waiting"
	Leaving   NodeState = "leaving"
	Unused    NodeState = "stores nothing"
)

// Node is one that runs an agent or should hold copies.
type Node struct {
	Name  string
	State NodeState
	// What it stores or keeps, of what it could.
	Used, Room int64
	// When its agent went silent, and so how old those figures are. It is zero for one that answers.
	SilentSince time.Time
	// The shards that it should hold, and those of them that it does.
	Shards, InSync int
}

// Fill is from 0 to 1, for a node that has room.
func (n Node) Fill() float64 { return float64(n.Used) / float64(n.Room) }

// Lacking is true for a node that has shards to fetch.
func (n Node) Lacking() bool { return n.InSync < n.Shards }

// ListNodes sorts by name.
func (c *Cluster) ListNodes(reports []v1alpha1.StorageNode) (list []Node) {
	nodes, serving, full := map[string]Node{}, map[string]bool{}, map[string]bool{}
	for i := range reports {
		node := Node{State: Unused}
		if pool := reports[i].Status.Pool; pool != nil {
			node.Used, node.Room = pool.StoredBytes+pool.KeptBytes, pool.StoredBytes+pool.AvailableBytes
			full[reports[i].Name] = pool.Full
		}
		ready := meta.FindStatusCondition(reports[i].Status.Conditions, v1alpha1.ConditionReady)
		if ready != nil && ready.Reason == v1alpha1.ReasonSilent {
			node.SilentSince = ready.LastTransitionTime.Time
		}
		nodes[reports[i].Name], serving[reports[i].Name] = node, ready != nil && ready.Reason == v1alpha1.ReasonServing
	}
	planned, held := c.shardCounts()
	for _, member := range c.Status.Nodes {
		node := nodes[member.Name]
		switch node.Shards, node.InSync = planned[member.Name], held[member.Name]; {
		case !c.isActive(member.Name) && serving[member.Name] && c.waitsToJoin(member.Name):
			node.State = Waiting
		case !c.isActive(member.Name):
			node.State = Down
		case c.isUnknown(member.Name):
			node.State = Unseen
		case member.Leaving:
			node.State = Leaving
		case full[member.Name]:
			node.State = Filled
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

// waitsToJoin is true for an evicted node that the operator finds no fault with.
func (c *Cluster) waitsToJoin(node string) bool {
	return !c.IsStale() && slices.ContainsFunc(c.Status.Problems, func(p v1alpha1.Problem) bool {
		return p.Node == node && (p.Reason == "Resyncing" || p.Reason == "HandedOver")
	})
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
