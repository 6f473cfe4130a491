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
	ReasonDrained      = "Drained"
	ReasonInUse        = "InUse"
	ReasonUnreadable   = "Unreadable"
	ReasonUnsuitable   = "Unsuitable"
	// The drive is blank, but may be another driver's volume or a part of the boot disk, and no selector names it.
	ReasonNotNamed = "NotNamed"
)

// ConditionLocated is on a Drive only while its spec asks for its LED, and says whether that is lit.
const ConditionLocated = "Located"

// ReasonFailing is why a Drive's Healthy condition is false, and why it is not used.
const ReasonFailing = "Failing"

// ConditionDrained is on a Drive only while its spec orders a drain, or it is failing. Its reason is ReasonDrained when it is true.
const ConditionDrained = "Drained"

// Reasons why a Drive is not drained yet.
const (
	ReasonMoving  = "Moving"
	ReasonWaiting = "Waiting"
	ReasonRefused = "Refused"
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

// DriveSpec holds a user's orders.
type DriveSpec struct {
	// Moves its data to the node's other capacity drives, and keeps it out of the store. Taking that back stops
	// a drain, but not a move of the write log. A drive that is drained is used again only when it has been wiped.
	// +optional
	Drain bool `json:"drain,omitempty"`

	// Lights the LED of its slot.
	// +optional
	Locate bool `json:"locate,omitempty"`
}

// DriveStatus is what the agent found.
type DriveStatus struct {
	// Usable, Healthy, Drained and Located.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	Node NodeName  `json:"node"`
	Type DriveType `json:"type"`

	// The kernel's name for it, which can change at a reboot, or the file's path. Under vfio it has its PCI address.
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

	// +optional
	Firmware string `json:"firmware,omitempty"`

	// What an NVMe drive says of itself.
	// +optional
	Health *DriveHealth `json:"health,omitempty"`

	// The role that it has, or is selected for. Empty when no selector matches it.
	// +optional
	Role Role `json:"role,omitempty"`

	// Why an auto selector has picked it.
	// +optional
	PickedBecause string `json:"pickedBecause,omitempty"`

	// +optional
	Driver Driver `json:"driver,omitempty"`

	// The data that a drain has yet to move.
	// +optional
	BytesToDrain int64 `json:"bytesToDrain,omitempty"`
}

// DriveHealth comes from a drive's SMART log, once a minute.
type DriveHealth struct {
	// How much of its rated life it has used. That can be over 100.
	WearPercent int32 `json:"wearPercent"`
	// It follows only changes of three degrees or more.
	TemperatureCelsius int32 `json:"temperatureCelsius"`
	// Errors in its data that it could not correct, over its life.
	MediaErrors int64 `json:"mediaErrors"`
	// The bits of NVMe's critical warning.
	// +optional
	CriticalWarning int32 `json:"criticalWarning,omitempty"`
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
// +kubebuilder:printcolumn:name="Driver",type=string,JSONPath=`.status.driver`,priority=1
// +kubebuilder:printcolumn:name="Role",type=string,JSONPath=`.status.role`
// +kubebuilder:printcolumn:name="Usable",type=string,JSONPath=`.status.conditions[?(@.type=="Usable")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Usable")].reason`
// +kubebuilder:printcolumn:name="Healthy",type=string,JSONPath=`.status.conditions[?(@.type=="Healthy")].status`
// +kubebuilder:printcolumn:name="Wear",type=integer,JSONPath=`.status.health.wearPercent`,priority=1
// +kubebuilder:printcolumn:name="Drain",type=string,JSONPath=`.status.conditions[?(@.type=="Drained")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Usable")].message`,priority=1
type Drive struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec DriveSpec `json:"spec,omitzero"`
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
