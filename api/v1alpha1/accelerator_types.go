package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionInUse says whether an Accelerator compresses its node's dense writes, and why not.
const ConditionInUse = "InUse"

// AcceleratorType is a family of cards: qat, iaa or mlx5. The software one stands in for them in tests.
type AcceleratorType string

// The types.
const (
	AcceleratorQAT      AcceleratorType = "qat"
	AcceleratorIAA      AcceleratorType = "iaa"
	AcceleratorMLX5     AcceleratorType = "mlx5"
	AcceleratorSoftware AcceleratorType = "software"
)

// AcceleratorStatus is what the agent found. Its counts are since the engine started.
type AcceleratorStatus struct {
	// InUse, and Healthy once the engine has tried it.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	Node NodeName        `json:"node"`
	Type AcceleratorType `json:"type"`
	// On the PCI bus.
	Address string `json:"address"`
	// The address of the PCI function that the engine uses, by which metrics name the card.
	// +optional
	Function string `json:"function,omitempty"`

	// The 4 KiB blocks that it has compressed.
	// +optional
	Blocks int64 `json:"blocks,omitempty"`
	// What it made of them.
	// +optional
	CompressedBytes int64 `json:"compressedBytes,omitempty"`
	// Blocks that it failed or got wrong. The CPU compressed those.
	// +optional
	Errors int64 `json:"errors,omitempty"`
}

// Accelerator is a compression card that an agent found.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=orlop
// +kubebuilder:subresource:status
// +kubebuilder:selectablefield:JSONPath=`.status.node`
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.status.node`
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.status.type`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.conditions[?(@.type=="InUse")].reason`
// +kubebuilder:printcolumn:name="Healthy",type=string,JSONPath=`.status.conditions[?(@.type=="Healthy")].status`
// +kubebuilder:printcolumn:name="Blocks",type=integer,JSONPath=`.status.blocks`
// +kubebuilder:printcolumn:name="Errors",type=integer,JSONPath=`.status.errors`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="InUse")].message`,priority=1
type Accelerator struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Status AcceleratorStatus `json:"status,omitzero"`
}

// AcceleratorList is a list of Accelerators.
//
// +kubebuilder:object:root=true
type AcceleratorList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Accelerator `json:"items"`
}
