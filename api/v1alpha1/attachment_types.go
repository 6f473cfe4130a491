package v1alpha1

// Attachment admits one host to a volume.
//
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="an attachment cannot change; remove it and add one with a new epoch"
type Attachment struct {
	// +kubebuilder:validation:Minimum=1
	Epoch int64 `json:"epoch"`

	// The host's name: for a pod, its node's.
	Host NodeName `json:"host"`

	// +kubebuilder:validation:Pattern=`^nqn\.[!-~]+$`
	// +kubebuilder:validation:MaxLength=223
	HostNQN string `json:"hostNQN"`

	// The subsystem's NQN: one for each volume and host.
	// +kubebuilder:validation:Pattern=`^nqn\.[!-~]+$`
	// +kubebuilder:validation:MaxLength=223
	NQN string `json:"nqn"`

	// The storage nodes that export the subsystem. Earlier ones are preferred.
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

// AttachmentStatus says where a host can connect.
type AttachmentStatus struct {
	Epoch int64    `json:"epoch"`
	Host  NodeName `json:"host"`

	// A gateway that is up exports the subsystem.
	Ready bool `json:"ready"`

	// Every gateway, up or not, in the spec's order.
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
}
