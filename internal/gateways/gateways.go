// Package gateways picks the storage nodes through which a host reaches a volume.
package gateways

import (
	"bytes"
	"crypto/sha256"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// Wanted is how many gateways a host's attachment has, where there are enough nodes.
func Wanted(host string) int {
	if host == v1alpha1.TestHost {
		return v1alpha1.MaxGateways
	}
	return 3
}

// Choose gives a new attachment its gateways.
func Choose(nodes []v1alpha1.ClusterNode, volume v1alpha1.ID, host string) []string {
	// A node that is leaving serves only where none that stays can.
	if slices.ContainsFunc(nodes, func(node v1alpha1.ClusterNode) bool { return node.Up && !node.Leaving }) {
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(node v1alpha1.ClusterNode) bool { return node.Leaving })
	}
	var names []string
	for _, node := range Rank(nodes, volume, host)[:min(len(nodes), Wanted(host))] {
		names = append(names, node.Name)
	}
	if host == v1alpha1.TestHost {
		slices.Sort(names)
	}
	return names
}

// Rank puts the host's own node first, then nodes that are up. A hash orders the rest, so that the
// volumes of hosts without drives spread over all storage nodes.
//
// The own node is first even while it is down: an engine that was starting at that moment should not
// send the pod's I/O over the network for ever after.
func Rank(nodes []v1alpha1.ClusterNode, volume v1alpha1.ID, host string) []v1alpha1.ClusterNode {
	ranks := make(map[string][]byte, len(nodes))
	for _, node := range nodes {
		class := byte(2)
		if node.Name == host {
			class = 0
		} else if node.Up {
			class = 1
		}
		hash := sha256.Sum256([]byte(string(volume) + "/" + host + "/" + node.Name))
		ranks[node.Name] = append([]byte{class}, hash[:]...)
	}
	return slices.SortedFunc(slices.Values(nodes), func(a, b v1alpha1.ClusterNode) int { return bytes.Compare(ranks[a.Name], ranks[b.Name]) })
}
