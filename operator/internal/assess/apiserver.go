package assess

import (
	"slices"
)

// controlPlaneLabels are those of kubeadm, k3s, RKE2 and Talos, of RKE, and of MicroK8s.
var controlPlaneLabels = []string{
	"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/controlplane", "node.kubernetes.io/microk8s-controlplane",
}

// soleAPIServer warns of a node whose loss no number of copies makes up for: engines need the API to evict it.
func (o *Observed) soleAPIServer() []Problem {
	if o.Map == nil || o.Map.Spec.ReplicationFactor == 1 {
		return nil
	}
	var servers []string
	for i := range o.Nodes {
		if node := &o.Nodes[i]; slices.ContainsFunc(controlPlaneLabels, func(key string) bool { _, found := node.Labels[key]; return found }) {
			servers = append(servers, node.Name)
		}
	}
	if len(servers) != 1 || !o.NeedsPod(servers[0]) {
		return nil
	}
	return []Problem{Problemf("SoleAPIServer",
		"Node %q holds copies and is the only control-plane node. If it fails, the others cannot evict it without the API server, and I/O waits until it is back. "+
			"Run three control-plane nodes, or deselect this one.", servers[0]).on(servers[0])}
}
