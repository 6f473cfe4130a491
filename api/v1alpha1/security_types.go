package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Security says how hosts and engines prove who they are.
//
// +kubebuilder:validation:XValidation:rule="!self.?hostTLS.orValue(false) || self.hostAuthentication",message="hostTLS needs hostAuthentication, because both use the attachment's key"
type Security struct {
	// Each new attachment gets the strongest that its node's kernel has: a key, which it proves by DH-HMAC-CHAP, or else
	// a secret host NQN that is admitted only from the node's addresses. With false it gets neither. An attachment stays as it was made.
	// +kubebuilder:default=true
	// +optional
	HostAuthentication *bool `json:"hostAuthentication,omitempty"`

	// Each new attachment connects by TLS, and in no other way. Its node needs Linux 6.7 or later.
	// +optional
	HostTLS bool `json:"hostTLS,omitempty"`

	// Engines link by mutual TLS, and in no other way.
	// +optional
	PeerTLS bool `json:"peerTLS,omitempty"`
}

// AuthenticatesHosts is hostAuthentication or its default.
func (s Security) AuthenticatesHosts() bool {
	return s.HostAuthentication == nil || *s.HostAuthentication
}

// SecurityStatus is what agents follow.
type SecurityStatus struct {
	// Changes with the host key and the certificate, so that agents read their Secrets again.
	// +optional
	Secrets string `json:"secrets,omitempty"`

	// It follows the spec once every engine that is up has the certificate.
	// +optional
	PeerTLS bool `json:"peerTLS,omitempty"`

	// When the engines' certificate ends.
	// +optional
	CertificateExpires *metav1.Time `json:"certificateExpires,omitempty"`
}
