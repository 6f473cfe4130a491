package assess

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/capacity"
	"orlop.io/orlop/operator/internal/resources"
)

// Memory is the decision on the engines' memory. One DaemonSet runs them all, so they get the same.
type Memory struct {
	// What they get, and what they would get without spec.memory.
	Bytes, Default int64
	problems       []Problem
}

// SizeEngines sets Memory. The default never falls below `earlier`, the one that was in force: a node's
// Drives may be missing for a while, and its store still needs that memory.
func (o *Observed) SizeEngines(drives []v1alpha1.Drive, earlier int64) {
	spec, nodes := &o.Cluster.Spec, o.podNodes()
	largest, room := largestNode(drives)
	wanted, least := capacity.DefaultMemory(room), max(earlier, capacity.BaseMemory)

	memory, limiting := Memory{Default: max(wanted, least)}, ""
	for memory.Default > least {
		// The node pod preempts others, so by default it leaves them half of the memory.
		node, _ := tooSmall(nodes, resources.PodRequests(spec, memory.Default), 2)
		if node == nil {
			break
		}
		memory.Default, limiting = max(memory.Default-capacity.MemoryStep, least), node.Name
	}
	if memory.Bytes = memory.Default; spec.Memory != nil {
		memory.Bytes = spec.Memory.Value()
	}

	requests := resources.PodRequests(spec, memory.Bytes)
	if node, kind := tooSmall(nodes, requests, 1); node != nil && selectsDrives(spec) {
		asked, has := requests[kind], node.Status.Allocatable[kind]
		memory.problems = append(memory.problems, Problemf("NodeTooSmall",
			"Node %q cannot start a node pod, which asks for %s of %s where the node has %s. Give it more, deselect it, or set a lower spec.memory.",
			node.Name, &asked, kind, &has).on(node.Name))
	}
	if !capacity.IsEnoughMemory(memory.Bytes, room) {
		remedy := fmt.Sprintf("Set spec.memory to %s, or remove it so that it follows the drives.", quantity(wanted))
		if limiting != "" {
			remedy = fmt.Sprintf("By default it is at most %s, to fit node %q. Give that node more memory or hugepages, deselect it, or set spec.memory to %s.",
				quantity(memory.Default), limiting, quantity(wanted))
		}
		memory.problems = append(memory.problems, Problemf("MemoryLow",
			"StorageCluster %q: each engine gets %s of memory, too little for the %.1f TB of capacity drives on node %q. Its store then writes more metadata, "+
				"and the pool counts as full once the store's directory has used up its memory, even with room on the drives. %s",
			o.Cluster.Name, quantity(memory.Bytes), float64(room)/1e12, largest, remedy))
	}
	o.Memory = memory
}

// podNodes are those that are to run a node pod.
func (o *Observed) podNodes() (nodes []*corev1.Node) {
	selected := o.Selected()
	for i := range o.Nodes {
		if node := &o.Nodes[i]; slices.Contains(selected, node.Name) || o.Map != nil && o.NeedsPod(node.Name) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// largestNode counts the capacity drives that a store has, or is about to take.
func largestNode(drives []v1alpha1.Drive) (node string, bytes int64) {
	sums := map[string]int64{}
	for i := range drives {
		status := &drives[i].Status
		if status.Role == v1alpha1.RoleCapacity && (resources.IsClaimed(drives[i]) || meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionUsable)) {
			sums[status.Node] += status.Size.Value()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		if sums[name] > bytes {
			node, bytes = name, sums[name]
		}
	}
	return node, bytes
}

// tooSmall finds a node that lacks the hugepages of a pod, or so many times its ordinary memory.
func tooSmall(nodes []*corev1.Node, requests corev1.ResourceList, times int64) (*corev1.Node, corev1.ResourceName) {
	pages := requests[resources.Hugepages]
	for _, node := range nodes {
		switch has := node.Status.Allocatable; {
		case has.Memory().IsZero(): // Kubelet has yet to report.
		case has.Memory().Value() < times*requests.Memory().Value():
			return node, corev1.ResourceMemory
		case pages.Cmp(has[resources.Hugepages]) > 0:
			return node, resources.Hugepages
		}
	}
	return nil, ""
}

func (o *Observed) setMemoryCondition(status *v1alpha1.StorageClusterStatus) {
	// The DaemonSet could not be read, so nothing is known.
	if o.Memory.Bytes == 0 {
		return
	}
	setCondition(&status.Conditions, o.Cluster.Generation, v1alpha1.ConditionMemoryFits, o.Memory.problems,
		Problemf("Enough", "Each engine's memory is set to %s, which is enough for the drives.", quantity(o.Memory.Bytes)))
	listProblems(status, v1alpha1.ConditionMemoryFits, o.Memory.problems)
}

func quantity(bytes int64) string { return resource.NewQuantity(bytes, resource.BinarySI).String() }
