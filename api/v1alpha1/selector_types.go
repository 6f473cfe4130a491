package v1alpha1

import "k8s.io/apimachinery/pkg/api/resource"

// DriveSelection gives drives their roles. A drive that both lists match is a cache drive.
//
// +kubebuilder:validation:XValidation:rule="!has(self.cache) || size(self.cache) == 0 || (has(self.capacity) && size(self.capacity) > 0)",message="a cache drive holds only the write log; select capacity drives too"
type DriveSelection struct {
	// Drives for the write log: [{auto: true}] picks suitable ones. With none, the log takes a slice of the capacity drives.
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	// +optional
	Cache []DriveSelector `json:"cache,omitempty"`

	// Drives for the data.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	Capacity []DriveSelector `json:"capacity,omitempty"`
}

// Transport is how a drive is connected.
//
// +kubebuilder:validation:Enum=nvme;sata;sas;scsi;virtio;usb
type Transport string

// The transports.
const (
	TransportNVMe   Transport = "nvme"
	TransportSATA   Transport = "sata"
	TransportSAS    Transport = "sas"
	TransportSCSI   Transport = "scsi"
	TransportVirtio Transport = "virtio"
	TransportUSB    Transport = "usb"
)

// DriveSelector matches the drives that meet all of its fields. In patterns, * stands for any text
// and ? for one character. A drive that may be another driver's volume, such as an EBS volume or a
// virtual disk, is selected only by its own serial number or link, written whole. A partition beside
// one that is in use, as on the boot disk, is selected only by its whole path.
// ---
// The rules name each size through a list of one. Before 1.34, Kubernetes ignores a quantity's maxLength when it
// estimates the cost of a rule that reads the field directly, and then refuses the whole CRD.
//
// +kubebuilder:validation:MinProperties=1
// +kubebuilder:validation:XValidation:rule="!has(self.file) || !(has(self.model) || has(self.serial) || has(self.path) || has(self.minSize) || has(self.maxSize) || has(self.transport) || has(self.rotational) || has(self.auto))",message="file cannot be combined with other fields; give it a list item of its own"
// +kubebuilder:validation:XValidation:rule="!has(self.minSize) || [self.minSize].all(s, !isQuantity(string(s)) || quantity(string(s)).asApproximateFloat() == 0.0 || quantity(string(s)).asApproximateFloat() >= 1e6)",message="minSize is in bytes, and must be at least 1M. Write a size like 900Gi or 900M; a small m means thousandths",fieldPath=".minSize"
// +kubebuilder:validation:XValidation:rule="!has(self.maxSize) || [self.maxSize].all(s, !isQuantity(string(s)) || quantity(string(s)).asApproximateFloat() >= 1e6)",message="maxSize is in bytes, and must be at least 1M. Write a size like 900Gi or 900M; a small m means thousandths",fieldPath=".maxSize"
// +kubebuilder:validation:XValidation:rule="!has(self.minSize) || !has(self.maxSize) || [self.minSize].all(a, [self.maxSize].all(b, !isQuantity(string(a)) || !isQuantity(string(b)) || quantity(string(a)).asApproximateFloat() <= quantity(string(b)).asApproximateFloat()))",message="minSize is above maxSize, so this matches no drive. Swap them, or check their units",fieldPath=".minSize"
type DriveSelector struct {
	// A pattern for the model.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +optional
	Model string `json:"model,omitempty"`

	// A pattern for the serial number.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +optional
	Serial string `json:"serial,omitempty"`

	// A pattern for a link under /dev/disk, or for the kernel's name, such as /dev/sdb. Only a
	// selector with a path matches partitions.
	// +kubebuilder:validation:MaxLength=400
	// +kubebuilder:validation:XValidation:rule="self.startsWith('/dev/')",message="path must start with /dev/; to use a file, write file: {path: ..., size: ...}"
	// +optional
	Path string `json:"path,omitempty"`

	// The least size.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=24
	// +optional
	MinSize *resource.Quantity `json:"minSize,omitempty"`

	// The greatest size.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=24
	// +optional
	MaxSize *resource.Quantity `json:"maxSize,omitempty"`

	// +optional
	Transport Transport `json:"transport,omitempty"`

	// True for spinning drives, false for flash.
	// +optional
	Rotational *bool `json:"rotational,omitempty"`

	// True matches only the models that are known for low latency and high endurance, such as Optane. As a
	// cache selector it may match nothing, and it never takes a node's last capacity drives.
	// +kubebuilder:validation:XValidation:rule="self",message="auto can only be true; leave it out instead"
	// +optional
	Auto bool `json:"auto,omitempty"`

	// A file on the node to use as a drive, for trials.
	// +optional
	File *FileDrive `json:"file,omitempty"`
}

// FileDrive is a file that stands in for a drive. A missing one is made, sparse.
//
// +kubebuilder:validation:XValidation:rule="[self.size].all(s, !isQuantity(string(s)) || quantity(string(s)).asApproximateFloat() >= 268435456.0 && quantity(string(s)).asApproximateFloat() <= 17592186044416.0)",message="size must be from 256Mi to 16Ti, written like 10Gi",fieldPath=".size"
type FileDrive struct {
	// The file's path on the node, inside a folder.
	// +kubebuilder:validation:MaxLength=400
	// +kubebuilder:validation:XValidation:rule="self.startsWith('/') && !self.endsWith('/') && self.lastIndexOf('/') > 1 && !self.contains(':') && !self.contains('/../')",message="path must be an absolute path to a file in a folder, like /var/lib/orlop/capacity.img, with no colon or .. in it"
	Path string `json:"path"`

	// The size to make it with. A file that exists keeps its size.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=24
	Size resource.Quantity `json:"size"`
}
