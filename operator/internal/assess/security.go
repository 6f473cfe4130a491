package assess

import (
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// peerTLS says whether engines are to require TLS. One that began before the others had the certificate would lose its links.
func (o *Observed) peerTLS() (inForce bool, problems []Problem) {
	if wanted := o.Cluster.Spec.Security.PeerTLS; !wanted || o.Cluster.Status.Security.PeerTLS || o.Map == nil {
		return wanted, nil
	}
	if o.Security.CertificateExpires == nil {
		return false, nil
	}
	i := slices.IndexFunc(o.Map.Spec.Members, func(m v1alpha1.Member) bool {
		return o.down(m) == nil && o.Reports[m.Node].Secrets != o.Security.Secrets
	})
	if i < 0 {
		return true, nil
	}
	node := o.Map.Spec.Members[i].Node
	return false, []Problem{Problemf("AwaitsCertificate",
		"Node %q has not taken the certificate yet, so engines still link without TLS. If this lasts, read its agent's log.", node).on(node)}
}
