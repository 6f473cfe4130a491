package assess

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"orlop.io/orlop/api/v1alpha1"
)

// Guard is the decision on one storage node's guard pod.
type Guard struct {
	Node string
	// The pod must exist, and so holds up a drain.
	Stands bool
	// A drain may have passed since the node was cordoned, so it can stop at any time.
	Passed bool
	// What the drain of a cordoned node waits for.
	Waits string
}

// Cordoned says whether any node that holds copies is cordoned, as a drain does first.
func (o *Observed) Cordoned() bool {
	return slices.ContainsFunc(o.Map.Spec.Members, func(m v1alpha1.Member) bool {
		node := o.node(m.Node)
		return node != nil && IsDraining(node)
	})
}

// PlaceGuards lets each cordoned node go that the shards can do without, given those that were let go before.
func (o *Observed) PlaceGuards(passed sets.Set[string]) {
	// Why a member's copies cannot be counted on.
	away := map[v1alpha1.ID]string{}
	letGo := func(node string) {
		for _, m := range o.Map.Spec.Members {
			if m.Node == node {
				away[m.Store] = fmt.Sprintf("node %q to be uncordoned", node)
			}
		}
	}
	for _, m := range o.Map.Spec.Members {
		if node := o.node(m.Node); node != nil && IsDraining(node) && passed.Has(m.Node) {
			letGo(m.Node)
		} else if o.down(m) != nil || !slices.Contains(o.Map.Spec.Active, m.Store) || slices.Contains(o.Restarting, m.Node) {
			away[m.Store] = fmt.Sprintf("node %q to come back", m.Node)
		}
	}
	o.Guards = nil
	for i := range o.Nodes {
		node := &o.Nodes[i]
		if !o.NeedsPod(node.Name) {
			continue
		}
		guard := Guard{Node: node.Name, Stands: true}
		if IsDraining(node) {
			guard.Waits = o.removalWaits(node)
			for _, m := range o.mapsInUse() {
				guard.Waits = cmp.Or(guard.Waits, m.drainWaits(node.Name, away))
			}
			guard.Stands = guard.Waits != ""
			if guard.Passed = passed.Has(node.Name) || !guard.Stands; guard.Passed {
				letGo(node.Name)
			}
		}
		o.Guards = append(o.Guards, guard)
	}
}

// drainWaits is empty if every shard that the node has in sync keeps minCopies without it.
func (o *Observed) drainWaits(node string, away map[v1alpha1.ID]string) string {
	spec, nodes := &o.Map.Spec, map[v1alpha1.ID]string{}
	for _, m := range spec.Members {
		nodes[m.Store] = m.Node
	}
	short, awaited := false, sets.New[string]()
	for number, shard := range spec.Shards {
		others := slices.DeleteFunc(slices.Clone(shard.InSync), func(id v1alpha1.ID) bool { return nodes[id] == node })
		if len(others) == len(shard.InSync) {
			continue
		}
		others = slices.DeleteFunc(others, func(id v1alpha1.ID) bool { return nodes[id] == "" || away[id] != "" })
		if len(others) >= int(spec.Plan.MinCopies) {
			continue
		}
		short = true
		for _, home := range spec.Plan.Shards[number].Homes {
			switch {
			case nodes[home] == node || slices.Contains(others, home):
			case away[home] != "":
				awaited.Insert(away[home])
			default:
				awaited.Insert(fmt.Sprintf("node %q to resync", nodes[home]))
			}
		}
	}
	if !short {
		return ""
	}
	cause := fmt.Sprintf("some shards would have fewer than %d copies in sync", spec.Plan.MinCopies)
	if spec.Plan.MinCopies == 1 {
		cause = "it has the last usable copy of some shards"
	}
	remedy := "It waits for " + strings.Join(sets.List(awaited), ", or ") + "."
	if len(awaited) == 0 {
		remedy = "No other node is to hold them. Deselect the node to move its copies, or let I/O wait with \"kubectl drain --disable-eviction\"."
	}
	return fmt.Sprintf("Node %q cannot be drained now, because %s. %s", node, cause, remedy)
}

func (o *Observed) waitingDrains() (problems []Problem) {
	for _, guard := range o.Guards {
		if guard.Waits != "" {
			problems = append(problems, Problem{Reason: "DrainWaits", Message: guard.Waits, Node: guard.Node})
		}
	}
	return problems
}
