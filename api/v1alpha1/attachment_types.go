package v1alpha1

import "slices"

const (
	// MaxGateways is how many positions an attachment has for gateways.
	MaxGateways = 64
	// NoGateway holds a position that has no gateway. It is no node's name. After a rollback, an empty one would make the
	// operator write a status that is refused.
	NoGateway = "-"
	// MaxHostAddresses is how many addresses of one host an attachment admits.
	MaxHostAddresses = 64
	// TestHost is the local cluster's host, which has a path through every storage node.
	TestHost = "test-host"
)

// Reasons for which a cluster is not Drainable, and that pass by themselves.
const (
	// ReasonHandingOver means that a cordoned node is being evicted, after which its drain goes on.
	ReasonHandingOver = "HandingOver"
	// ReasonAwaitsHost means that a node which leaves is still some host's only path.
	ReasonAwaitsHost = "AwaitsHost"
)

// Attachment admits one host to a volume. The operator keeps its gateways and addresses current, and the rest is fixed.
//
// +kubebuilder:validation:XValidation:rule="self.host == oldSelf.host && self.hostNQN == oldSelf.hostNQN && self.nqn == oldSelf.nqn && has(self.hostAddresses) == has(oldSelf.hostAddresses) && [self.?shared.orValue(false), self.?readOnly.orValue(false), self.?authenticate.orValue(false), self.?tls.orValue(false), self.?anyPath.orValue(false)] == [oldSelf.?shared.orValue(false), oldSelf.?readOnly.orValue(false), oldSelf.?authenticate.orValue(false), oldSelf.?tls.orValue(false), oldSelf.?anyPath.orValue(false)]",message="an attachment cannot change, except for its gateways and addresses; remove it and add one with a new epoch"
type Attachment struct {
	// +kubebuilder:validation:Minimum=1
	Epoch int64 `json:"epoch"`

	// The host's name: for a pod, its node's.
	Host NodeName `json:"host"`

	// Not used where there are hostAddresses.
	// +kubebuilder:validation:Pattern=`^nqn\.[!-~]+$`
	// +kubebuilder:validation:MaxLength=223
	HostNQN string `json:"hostNQN"`

	// For a node whose kernel cannot prove a key: gateways admit the host only from these IP addresses, and by a secret
	// NQN that comes from the attachment's ticket.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=45
	// +listType=atomic
	// +optional
	HostAddresses []string `json:"hostAddresses,omitempty"`

	// The subsystem's NQN: one for each volume and host.
	// +kubebuilder:validation:Pattern=`^nqn\.[!-~]+$`
	// +kubebuilder:validation:MaxLength=223
	NQN string `json:"nqn"`

	// The storage nodes that export the subsystem. Earlier ones are preferred. A gateway's controller ids come from its
	// position, so it keeps that, and one that was taken out leaves "-".
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=atomic
	Gateways []string `json:"gateways"`

	// Other hosts with such an attachment may use the volume at the same time.
	// +optional
	Shared bool `json:"shared,omitempty"`

	// Gateways refuse its writes.
	// +optional
	ReadOnly bool `json:"readOnly,omitempty"`

	// The host must prove the attachment's key.
	// +optional
	Authenticate bool `json:"authenticate,omitempty"`

	// The host must connect by TLS, with a pre-shared key that comes from that one.
	// +optional
	TLS bool `json:"tls,omitempty"`

	// Every path serves I/O, and nothing orders writes on different ones. It is for tests. Otherwise one
	// path serves at a time, and the others stand by.
	// +optional
	AnyPath bool `json:"anyPath,omitempty"`
}

// GatewayNodes leaves out the empty positions.
func (a *Attachment) GatewayNodes() []NodeName {
	return slices.DeleteFunc(slices.Clone(a.Gateways), func(node NodeName) bool { return node == NoGateway })
}

// Protection is what keeps other hosts out of an attachment.
//
// +kubebuilder:validation:Enum=TLS;Key;SecretNQN;None
type Protection string

// The protections, strongest first.
const (
	ProtectionTLS       Protection = "TLS"
	ProtectionKey       Protection = "Key"
	ProtectionSecretNQN Protection = "SecretNQN"
	ProtectionNone      Protection = "None"
)

// Protection is the strongest that the attachment has.
func (a *Attachment) Protection() Protection {
	switch {
	case a.TLS:
		return ProtectionTLS
	case a.Authenticate:
		return ProtectionKey
	case len(a.HostAddresses) > 0:
		return ProtectionSecretNQN
	}
	return ProtectionNone
}

// AttachmentStatus says where a host can connect.
type AttachmentStatus struct {
	Epoch int64    `json:"epoch"`
	Host  NodeName `json:"host"`

	// TLS with a pre-shared key; a DH-HMAC-CHAP key; a secret host NQN that is admitted only from the node's addresses; or none.
	// +optional
	Protection Protection `json:"protection,omitempty"`

	// A gateway that is up exports the subsystem.
	Ready bool `json:"ready"`

	// Every gateway, up or not, in the spec's order. A host connects to those that are added, and drops those that are taken out.
	// +listType=atomic
	// +optional
	Paths []Path `json:"paths,omitempty"`
}

// Path is one gateway of an attachment.
type Path struct {
	Node NodeName `json:"node"`
	// Empty for a node that is not in the shard map.
	// +optional
	Address string `json:"address,omitempty"`
	// In the other subnet, for when that one cannot be reached.
	// +optional
	FallbackAddress string `json:"fallbackAddress,omitempty"`
	// The host tries RDMA first at address.
	// +optional
	RDMA bool `json:"rdma,omitempty"`
	// The same at fallbackAddress.
	// +optional
	FallbackRDMA bool `json:"fallbackRDMA,omitempty"`
	// +optional
	Port int32 `json:"port,omitempty"`
	// The gateway has stored the attachment, and admits the host whenever it runs.
	Exported bool `json:"exported"`
	// The gateway's node is not up.
	// +optional
	Down bool `json:"down,omitempty"`
	// Whether the host had a connection there at the gateway's last report. Absent if that is not known.
	// +optional
	Connected *bool `json:"connected,omitempty"`
}

// GatewayReport says which hosts use a node as a gateway.
type GatewayReport struct {
	// By volume id, the epochs of the attachments whose host is connected. The engine's limit on connections bounds it.
	// +optional
	Connected map[string][]int64 `json:"connected,omitempty"`
}

// IsConnected is nil without a report.
func (r *GatewayReport) IsConnected(volume ID, epoch int64) *bool {
	if r == nil {
		return nil
	}
	return new(slices.Contains(r.Connected[string(volume)], epoch))
}
