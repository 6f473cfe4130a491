package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConditionUsable says whether Orlop can use a Drive, and why.
const ConditionUsable = "Usable"

// Reasons of a Drive's Usable condition. The first two make it true.
const (
	ReasonBlank        = "Blank"
	ReasonClaimed      = "Claimed"
	ReasonHoldsData    = "HoldsData"
	ReasonOtherCluster = "OtherCluster"
	ReasonOtherStore   = "OtherStore"
	ReasonGivenUp      = "GivenUp"
	ReasonInUse        = "InUse"
	ReasonUnreadable   = "Unreadable"
	ReasonUnsuitable   = "Unsuitable"
)

// DriveType tells disks, partitions and files apart.
//
// +kubebuilder:validation:Enum=disk;partition;file
type DriveType string

// The types of drive.
const (
	DriveDisk      DriveType = "disk"
	DrivePartition DriveType = "partition"
	DriveFile      DriveType = "file"
)

// Role is a drive's job.
//
// +kubebuilder:validation:Enum=cache;capacity
type Role string

// The roles.
const (
	RoleCache    Role = "cache"
	RoleCapacity Role = "capacity"
)

// DriveStatus is what the agent found.
type DriveStatus struct {
	// The generation of the StorageCluster by which the role was given.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Usable.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	Node NodeName  `json:"node"`
	Type DriveType `json:"type"`

	// The kernel's name for it, which can change at a reboot, or the file's path.
	Path string `json:"path"`

	// Its links under /dev/disk.
	// +listType=atomic
	// +optional
	StablePaths []string `json:"stablePaths,omitempty"`

	// +optional
	Model string `json:"model,omitempty"`
	// +optional
	Serial string            `json:"serial,omitempty"`
	Size   resource.Quantity `json:"size"`
	// +optional
	SectorSize int32 `json:"sectorSize,omitempty"`
	// +optional
	Transport Transport `json:"transport,omitempty"`
	// +optional
	Rotational bool `json:"rotational,omitempty"`

	// The role that it has, or is selected for. Empty when no selector matches it.
	// +optional
	Role Role `json:"role,omitempty"`
}

// Drive is a disk, partition or file that an agent found.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=orlop
// +kubebuilder:subresource:status
// +kubebuilder:selectablefield:JSONPath=`.status.node`
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.status.node`
// +kubebuilder:printcolumn:name="Path",type=string,JSONPath=`.status.path`
// +kubebuilder:printcolumn:name="Size",type=string,JSONPath=`.status.size`
// +kubebuilder:printcolumn:name="Model",type=string,JSONPath=`.status.model`
// +kubebuilder:printcolumn:name="Serial",type=string,JSONPath=`.status.serial`,priority=1
// +kubebuilder:printcolumn:name="Transport",type=string,JSONPath=`.status.transport`,priority=1
// +kubebuilder:printcolumn:name="Role",type=string,JSONPath=`.status.role`
// +kubebuilder:printcolumn:name="Usable",type=string,JSONPath=`.status.conditions[?(@.type=="Usable")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Usable")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Usable")].message`,priority=1
type Drive struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Status DriveStatus `json:"status,omitzero"`
}

// DriveList is a list of Drives.
//
// +kubebuilder:object:root=true
type DriveList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Drive `json:"items"`
}
