package v1alpha1

import "encoding/json"

// Driver is what drives a drive.
//
// +kubebuilder:validation:Enum=kernel;vfio
type Driver string

// The drivers.
const (
	DriverKernel Driver = "kernel"
	DriverVFIO   Driver = "vfio"
)

// AcceleratorMode says whether compression cards are used.
type AcceleratorMode string

// The modes.
const (
	AcceleratorOff       AcceleratorMode = "off"
	AcceleratorPreferred AcceleratorMode = "preferred"
	AcceleratorRequired  AcceleratorMode = "required"
)

// UnmarshalJSON takes false too, which is what YAML makes of a bare off.
func (m *AcceleratorMode) UnmarshalJSON(data []byte) error {
	if string(data) == "false" {
		*m = AcceleratorOff
		return nil
	}
	return json.Unmarshal(data, (*string)(m))
}

// IsOn is false for off, and when nothing is set.
func (m AcceleratorMode) IsOn() bool { return m != "" && m != AcceleratorOff }

// Hardware has the options for what some servers have. A change restarts the node pods one by one.
//
// +kubebuilder:validation:XValidation:rule="!has(self.vmd) || !self.vmd || has(self.driver) && self.driver == 'vfio'",message="vmd needs driver: vfio",fieldPath=".vmd"
type Hardware struct {
	// With vfio, SPDK's own driver takes the selected NVMe drives from the kernel's, which is the default.
	// +optional
	Driver Driver `json:"driver,omitempty"`

	// With vfio, also take each Intel VMD whose drives are all selected.
	// +optional
	VMD bool `json:"vmd,omitempty"`

	// The engines' memory comes from 2 MiB hugepages, which each node must have set aside.
	// +optional
	Hugepages bool `json:"hugepages,omitempty"`

	// The engines never sleep. That saves the time to wake, and takes all of each core.
	// +optional
	Polling bool `json:"polling,omitempty"`

	// Whether a card does a node's dense compression. The default is off. A node without a working one uses its
	// CPU, and with required it is named in the Configured condition.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:validation:Enum=off;preferred;required;false
	// +optional
	Accelerator AcceleratorMode `json:"accelerator,omitempty"`

	// +optional
	Network Network `json:"network,omitzero"`
}

// Network says how hosts and engines reach engines.
type Network struct {
	// One or two subnets that carry all storage traffic. By default the nodes' own addresses do.
	// +kubebuilder:validation:MaxItems=2
	// +kubebuilder:validation:items:MaxLength=49
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self)",message="write a subnet like 10.1.0.0/24 or fd00:1::/64"
	// +listType=set
	// +optional
	Subnets []string `json:"subnets,omitempty"`

	// Hosts attach by RDMA where both ends have it, unless they need TLS.
	// +optional
	RDMA bool `json:"rdma,omitempty"`
}
