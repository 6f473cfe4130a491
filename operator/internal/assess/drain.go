package assess

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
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
	// What the drain of a cordoned node waits for, apart from its own hand-over.
	Waits string
	// Its engine is to have itself evicted. The pod stands until it has.
	HandsOver bool
	// A warning, where the drain passes although I/O will wait while the node is off.
	Stalls string
}

// awayStores says, for each store that cannot be counted on, what it takes to change that.
type awayStores map[v1alpha1.ID]string

// Cordoned says whether any node that holds copies is cordoned, as a drain does first.
func (o *Observed) Cordoned() bool {
	return slices.ContainsFunc(o.Map.Spec.Members, func(m v1alpha1.Member) bool { return o.isDraining(m.Node) })
}

func (o *Observed) isDraining(name string) bool {
	node := o.node(name)
	return node != nil && IsDraining(node)
}

// isDrained is false for a node that is only cordoned. An autoscaler's taint leaves no doubt.
func (o *Observed) isDrained(name string) bool {
	return o.isDraining(name) && (!slices.Contains(o.Undrained, name) || isBeingDeleted(o.node(name)))
}

// PlaceGuards lets each drained node go that the shards can do without, given those that were let go before.
func (o *Observed) PlaceGuards(passed sets.Set[string]) {
	away, members := awayStores{}, sets.New[string]()
	letGo := func(node string) {
		for _, m := range o.Map.Spec.Members {
			if m.Node == node {
				away[m.Store] = fmt.Sprintf("node %q to be uncordoned", node)
			}
		}
	}
	for _, m := range o.Map.Spec.Members {
		if members.Insert(m.Node); o.isDraining(m.Node) && passed.Has(m.Node) {
			letGo(m.Node)
		} else if o.down(m) != nil || !slices.Contains(o.Map.Spec.Active, m.Store) || slices.Contains(o.Restarting, m.Node) {
			away[m.Store] = fmt.Sprintf("node %q to come back", m.Node)
		}
	}
	o.Guards = nil
	for i := range o.Nodes {
		switch node := &o.Nodes[i]; {
		// One whose copies have all moved keeps its guard, since it may still have a token, and must stay out.
		case IsDraining(node) && members.Has(node.Name):
			guard := o.drainGuard(node, away, passed.Has(node.Name))
			if o.Guards = append(o.Guards, guard); guard.Passed {
				letGo(node.Name)
			}
		case o.NeedsPod(node.Name):
			o.Guards = append(o.Guards, Guard{Node: node.Name, Stands: true})
		}
	}
}

func (o *Observed) drainGuard(node *corev1.Node, away awayStores, passed bool) Guard {
	guard := Guard{Node: node.Name, Waits: o.removalWaits(node)}
	for _, m := range o.mapsInUse() {
		waits, stalls := m.drainWaits(node.Name, away)
		guard.Waits, guard.Stalls = cmp.Or(guard.Waits, waits), cmp.Or(guard.Stalls, stalls)
	}
	// Later, a new host that happens to connect there first must not bring the node back.
	if !passed {
		guard.Waits = cmp.Or(guard.Waits, o.hostWaits(node.Name, away))
	}
	// A hand-over costs a copy, so it is the last step of a drain.
	isEarly := !o.isDrained(node.Name) || !passed && slices.Contains(o.Occupied, node.Name) && !isBeingDeleted(node)
	if isEarly && guard.Waits == "" && o.NeedsPod(node.Name) {
		return Guard{Node: node.Name, Stands: true, Passed: passed}
	}
	guard.Passed = passed || guard.Waits == ""
	guard.HandsOver = guard.Waits == "" && o.mayHandOver(node.Name, away)
	guard.Stands = guard.Waits != "" || guard.HandsOver && o.isCountedOn(node.Name)
	return guard
}

// shortShards are those that would have fewer than minCopies without the node, each with the other copies that it has.
// A node that runs is also needed where it has yet to catch up, as after a hand-over.
func (o *Observed) shortShards(node string, away awayStores) map[int][]v1alpha1.ID {
	spec, nodes, runs := &o.Map.Spec, o.nodesOfStores(), o.runs(node)
	isOwn := func(store v1alpha1.ID) bool { return nodes[store] == node }
	short := map[int][]v1alpha1.ID{}
	for number, shard := range spec.Shards {
		others := slices.DeleteFunc(slices.Clone(shard.InSync), func(id v1alpha1.ID) bool { return isOwn(id) || nodes[id] == "" || away[id] != "" })
		hasPart := slices.ContainsFunc(shard.InSync, isOwn) || runs && slices.ContainsFunc(spec.Plan.Shards[number].Homes, isOwn)
		if hasPart && len(others) < int(spec.Plan.MinCopies) {
			short[number] = others
		}
	}
	return short
}

// drainWaits gives nothing if every shard keeps minCopies without the node. Where no waiting can bring that about, it gives
// a warning and lets the drain pass: minCopies is a promise, so writes then wait for the node.
func (o *Observed) drainWaits(node string, away awayStores) (waits, stalls string) {
	short := o.shortShards(node, away)
	if len(short) == 0 {
		return "", ""
	}
	spec, nodes, awaited := &o.Map.Spec, o.nodesOfStores(), sets.New[string]()
	for number, others := range short {
		for _, home := range spec.Plan.Shards[number].Homes {
			if nodes[home] != node && !slices.Contains(others, home) {
				awaited.Insert(cmp.Or(away[home], fmt.Sprintf("node %q to resync", nodes[home])))
			}
		}
	}
	// Any other node may yet take the copies.
	if len(awaited) == 0 {
		for store, remedy := range away {
			if nodes[store] != node && o.wanted(nodes[store]) {
				awaited.Insert(remedy)
			}
		}
		if vacating := o.vacating(); !slices.Contains(vacating, node) {
			for _, other := range vacating {
				awaited.Insert(fmt.Sprintf("node %q to be uncordoned", other))
			}
		}
		if joining := o.joiningNode(); joining != "" {
			awaited.Insert(fmt.Sprintf("node %q to join", joining))
		}
	}
	cause := fmt.Sprintf("some shards would have fewer than %d copies in sync", spec.Plan.MinCopies)
	if spec.Plan.MinCopies == 1 {
		cause = "it has the last usable copy of some shards"
	}
	remedy := "It waits for " + strings.Join(sets.List(awaited), ", or ") + "."
	switch {
	case len(awaited) > 0:
	// A drain may be the first step of replacing the machine, unless it is all that Kubernetes has.
	case spec.Plan.MinCopies == 1 && len(o.Nodes) > 1:
		remedy = "No other node can take them. Add a storage node or room, or, if the node will come back, let I/O wait with \"kubectl drain --disable-eviction\"."
	default:
		return "", fmt.Sprintf("Node %q may be drained, but writes will wait while it is off, because %s and no other node can take its copies. "+
			"Bring it back with its drives. To avoid the wait, add a storage node.", node, cause)
	}
	return fmt.Sprintf("Node %q cannot be drained now, because %s. %s", node, cause, remedy), ""
}

func (o *Observed) nodesOfStores() map[v1alpha1.ID]string {
	nodes := map[v1alpha1.ID]string{}
	for _, m := range o.Map.Spec.Members {
		nodes[m.Store] = m.Node
	}
	return nodes
}

func (o *Observed) waitingDrains() (problems []Problem) {
	var passing []Problem
	for _, guard := range o.Guards {
		if guard.Waits != "" {
			problems = append(problems, Problem{Reason: "DrainWaits", Message: guard.Waits, Node: guard.Node})
		} else if guard.HandsOver && guard.Stands {
			passing = append(passing, Problemf(v1alpha1.ReasonHandingOver,
				"Node %q is handing its shards and hosts over to the others. If this lasts, check its orlop-node-agent pod.", guard.Node).on(guard.Node))
		}
	}
	return slices.Concat(problems, passing, o.leaversInUse())
}
