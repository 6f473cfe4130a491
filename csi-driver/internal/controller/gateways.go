package controller

import (
	"bytes"
	"crypto/sha256"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/volumes"
)

// chooseGateways puts the host's own node first, then nodes that are up. A hash orders the rest, so
// that the volumes of hosts without drives spread over all storage nodes.
//
// The own node is first even while it is down. An attachment keeps its gateways, and an engine that
// was starting at that moment should not send the pod's I/O over the network for ever after.
func chooseGateways(nodes []v1alpha1.ClusterNode, volume v1alpha1.ID, host string) []string {
	// A node that is leaving serves only where none that stays can.
	if slices.ContainsFunc(nodes, func(node v1alpha1.ClusterNode) bool { return node.Up && !node.Leaving }) {
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(node v1alpha1.ClusterNode) bool { return node.Leaving })
	}
	rank := func(node v1alpha1.ClusterNode) []byte {
		class := byte(2)
		if node.Name == host {
			class = 0
		} else if node.Up {
			class = 1
		}
		hash := sha256.Sum256([]byte(string(volume) + "/" + host + "/" + node.Name))
		return append([]byte{class}, hash[:]...)
	}
	ranked := slices.SortedFunc(slices.Values(nodes), func(a, b v1alpha1.ClusterNode) int { return bytes.Compare(rank(a), rank(b)) })
	return names(ranked[:min(len(ranked), volumes.PathsPerHost)])
}

func names(nodes []v1alpha1.ClusterNode) []string {
	list := make([]string, len(nodes))
	for i, node := range nodes {
		list[i] = node.Name
	}
	return list
}
