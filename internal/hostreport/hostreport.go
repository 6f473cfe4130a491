// Package hostreport carries what a node plugin knows of its node to those who make and keep attachments.
//
// It is an annotation of the node's CSINode. Topology labels would not do, because kubelet refuses a
// plugin whose labels change, as these would with the kernel.
package hostreport

import (
	"encoding/json"
	"fmt"
	"net/netip"

	storagev1 "k8s.io/api/storage/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// Annotation holds a Report as JSON.
const Annotation = "orlop.io/host"

// Report describes a node as an NVMe host.
type Report struct {
	// Its kernel has DH-HMAC-CHAP.
	Authenticates bool `json:"authenticates"`
	// Those that it may connect from.
	Addresses []netip.Addr `json:"addresses"`
}

// Of is nil for a node whose plugin has not reported.
func Of(node *storagev1.CSINode) (*Report, error) {
	text, found := node.Annotations[Annotation]
	if !found {
		return nil, nil
	}
	report := &Report{}
	if err := json.Unmarshal([]byte(text), report); err != nil {
		return nil, fmt.Errorf("CSINode %q has a malformed annotation %s (%w). Delete that node's orlop-csi-node pod", node.Name, Annotation, err)
	}
	return report, nil
}

// HostAddresses are the addresses as an attachment holds them.
func (r *Report) HostAddresses() (texts []string) {
	for _, address := range r.Addresses {
		if address.IsValid() && len(texts) < v1alpha1.MaxHostAddresses {
			texts = append(texts, address.Unmap().WithZone("").String())
		}
	}
	return texts
}
