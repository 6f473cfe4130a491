package v1alpha1

import (
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
)

// Compression picks the codec for a volume's blocks.
//
// +kubebuilder:validation:Enum=none;fast;dense
type Compression string

// The codecs: none, LZ4 and zstd.
const (
	CompressionNone  Compression = "none"
	CompressionFast  Compression = "fast"
	CompressionDense Compression = "dense"
)

// Limits on a volume.
const (
	// MinVolumeID leaves the lower ids to the engine.
	MinVolumeID = 256
	// MaxVolumeBytes is 1 PiB.
	MaxVolumeBytes = 1 << 50
	// MaxAttachments is how many hosts can share a volume.
	MaxAttachments = 64
	// LeastBandwidthLimit lets the longest command through within a host's timeout.
	LeastBandwidthLimit = 64 << 10
	// MaxLimit is for IOPS and for bytes a second.
	MaxLimit = 1 << 40
)

// VolumeSpec is written by the CSI controller. Engines know the sum of baseRevision, skippedRevisions and
// metadata.generation as its revision.
//
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.deleteData) || !oldSelf.deleteData || (has(self.deleteData) && self.deleteData)",message="deleteData cannot be taken back"
// +kubebuilder:validation:XValidation:rule="!has(self.deleteData) || !self.deleteData || !has(self.attachments) || size(self.attachments) == 0",message="a volume with deleteData cannot have attachments; detach it first"
// +kubebuilder:validation:XValidation:rule="!has(self.attachments) || self.attachments.all(a, a.epoch <= self.attachEpoch)",message="raise attachEpoch to the new attachment's epoch"
// +kubebuilder:validation:XValidation:rule="!has(self.attachments) || self.attachments.all(a, a.epoch > oldSelf.attachEpoch || (has(oldSelf.attachments) && oldSelf.attachments.exists(b, b.epoch == a.epoch)))",message="an epoch is never used twice; give a new attachment one above the old attachEpoch"
// +kubebuilder:validation:XValidation:rule="has(self.origin) ? has(oldSelf.origin) && self.origin == oldSelf.origin : !has(oldSelf.origin)",message="origin cannot change"
// +kubebuilder:validation:XValidation:rule="has(self.pinned) ? has(oldSelf.pinned) && self.pinned == oldSelf.pinned : !has(oldSelf.pinned)",message="pinned cannot change"
// +kubebuilder:validation:XValidation:rule="self.?skippedRevisions.orValue(0) >= oldSelf.?skippedRevisions.orValue(0)",message="skippedRevisions cannot fall"
// +kubebuilder:validation:XValidation:rule="!has(self.pinned) || self.replicationFactor == 1",message="a pinned volume has replicationFactor 1"
// +kubebuilder:validation:XValidation:rule="!has(self.reserve) || !self.reserve || !self.dedupe",message="a volume with a reserve needs dedupe: false"
type VolumeSpec struct {
	// The StorageCluster's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=48
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cluster cannot change"
	Cluster string `json:"cluster"`

	// Random, never reused, and at least 256.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="id cannot change"
	// +kubebuilder:validation:XValidation:rule="!self.startsWith('00000000000000')",message="id must be at least 256"
	ID ID `json:"id"`

	// The NVMe namespace's UUID, by which a host finds the device.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`
	// +kubebuilder:validation:MaxLength=36
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="uuid cannot change"
	UUID string `json:"uuid"`

	// +kubebuilder:validation:Minimum=4096
	// +kubebuilder:validation:Maximum=1125899906842624
	// +kubebuilder:validation:XValidation:rule="self % 4096 == 0",message="sizeBytes must be a multiple of 4096"
	// +kubebuilder:validation:XValidation:rule="self >= oldSelf",message="a volume cannot shrink"
	SizeBytes int64 `json:"sizeBytes"`

	// The operator makes a ShardMap for it, unless the volume is pinned.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="replicationFactor cannot change"
	ReplicationFactor int32 `json:"replicationFactor"`

	// The one store that has the volume, and whose node alone can use it.
	// +optional
	Pinned *Member `json:"pinned,omitempty"`

	// Room to fill it is kept from the volumes that have no reserve.
	// +optional
	Reserve bool `json:"reserve,omitempty"`

	// A change to this or to dedupe holds for what is written from then on.
	// +kubebuilder:default=fast
	// +optional
	Compression Compression `json:"compression,omitempty"`

	// Whether a block that is stored already is shared.
	// +kubebuilder:default=true
	// +optional
	Dedupe *bool `json:"dedupe,omitempty"`

	// Reads and writes a second, through each gateway. 0 is no limit.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1099511627776
	// +optional
	IOPSLimit int64 `json:"iopsLimit,omitempty"`

	// Bytes read and written a second, through each gateway. 0 is no limit.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1099511627776
	// +kubebuilder:validation:XValidation:rule="self == 0 || self >= 65536",message="bandwidthLimit must be at least 65536, or 0 for none"
	// +optional
	BandwidthLimit int64 `json:"bandwidthLimit,omitempty"`

	// Set on a clone or a restored volume.
	// +optional
	Origin *Origin `json:"origin,omitempty"`

	// Only what Snapshot.AsVolume gives has one.
	Group *SnapshotGroup `json:"-"`

	// +kubebuilder:default=512
	// +kubebuilder:validation:Enum=512;4096
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="sectorSize cannot change"
	// +optional
	SectorSize int32 `json:"sectorSize,omitempty"`

	// The PersistentVolumeClaim that the volume is bound to, or was last. Engines store it with the data.
	// +optional
	Claim ClaimReference `json:"claim,omitzero"`

	// Set on a volume that was adopted from the drives, whose revisions go on above those that they hold.
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=4611686018427387904
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="baseRevision cannot change"
	// +optional
	BaseRevision int64 `json:"baseRevision,omitempty"`

	// How many changes of gateways a restore of etcd took from this object. The operator sets it as it puts those back.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2305843009213693952
	// +optional
	SkippedRevisions int64 `json:"skippedRevisions,omitempty"`

	// The highest epoch that any attachment has had. One up to this that is not listed is fenced.
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:XValidation:rule="self >= oldSelf",message="attachEpoch cannot fall"
	// +optional
	AttachEpoch int64 `json:"attachEpoch"`

	// The hosts that may connect.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, b.host == a.host))",message="a host has at most one attachment"
	// +listType=map
	// +listMapKey=epoch
	// +optional
	Attachments []Attachment `json:"attachments,omitempty"`

	// The order to free the volume's data, which cannot be taken back. The operator removes the
	// object when the nodes that are up have done so. Deleting the object without this frees nothing.
	// +optional
	DeleteData bool `json:"deleteData,omitempty"`
}

// Dedupes is dedupe or its default.
func (s *VolumeSpec) Dedupes() bool { return s.Dedupe == nil || *s.Dedupe }

// SharesMapWith says whether two volumes are on one shard map, which a common cut needs.
func (s *VolumeSpec) SharesMapWith(other *VolumeSpec) bool {
	return s.ReplicationFactor == other.ReplicationFactor && ptr.Equal(s.Pinned, other.Pinned)
}

// ClaimReference names a PersistentVolumeClaim.
type ClaimReference struct {
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Name string `json:"name,omitempty"`
	// Its volumeMode is Block.
	// +optional
	Block bool `json:"block,omitempty"`
}

// VolumeStatus is folded by the operator from the nodes' reports.
type VolumeStatus struct {
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Ready is true once a storage node has stored the volume, and one with an origin is taken.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// The id of the cluster that holds the data. A later cluster of the same name ignores the volume.
	// +optional
	ClusterID string `json:"clusterID,omitempty"`

	// The PersistentVolume of an adopted volume. It is made only once.
	// +optional
	PersistentVolume string `json:"persistentVolume,omitempty"`

	// What it has from its origin is fixed on every copy.
	// +optional
	Taken bool `json:"taken,omitempty"`

	// The number for the next snapshot or clone of it.
	// +optional
	NextCut int32 `json:"nextCut,omitempty"`

	// No write can still land from an attachment that this generation, or an earlier one, removed.
	// +optional
	FencedGeneration int64 `json:"fencedGeneration,omitempty"`

	// No host has been able to write to it since this time.
	// +optional
	IdleSince metav1.Time `json:"idleSince,omitzero"`

	// +listType=map
	// +listMapKey=epoch
	// +optional
	Attachments []AttachmentStatus `json:"attachments,omitempty"`

	// +optional
	Usage Usage `json:"usage,omitzero"`
}

// Count says how a figure was found.
//
// +kubebuilder:validation:Enum=Exact;Sampled
type Count string

// A node samples where it has over 1 GiB of a volume with its snapshots and clones.
const (
	CountExact   Count = "Exact"
	CountSampled Count = "Sampled"
)

// Usage counts one copy, before deduplication. It lags by up to a minute, unless it has staleSince.
type Usage struct {
	// Set while the figures are as old as this, because the nodes have not given newer ones.
	// +optional
	StaleSince metav1.Time `json:"staleSince,omitzero"`
	// How dataBytes and exclusiveBytes were found. Empty until they are, and for a new volume that has no data.
	// +optional
	Count Count `json:"count,omitempty"`
	// All the data that it reads, with what it has from a snapshot or another volume.
	// +optional
	DataBytes int64 `json:"dataBytes,omitempty"`
	// The part of that which no other volume or snapshot reads, and which deleting it would free.
	// +optional
	ExclusiveBytes int64 `json:"exclusiveBytes,omitempty"`
	// What the volume wrote that it, its snapshots or its clones still hold.
	// +optional
	HeldBytes int64 `json:"heldBytes,omitempty"`
	// What a volume holds from after its last snapshot or clone, or a snapshot from after the one before it.
	// +optional
	WrittenBytes int64 `json:"writtenBytes,omitempty"`
	// The same after compression.
	// +optional
	CompressedBytes int64 `json:"compressedBytes,omitempty"`
}

// Volume is a thin block device.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=orlop
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=`.spec.claim.namespace`
// +kubebuilder:printcolumn:name="Claim",type=string,JSONPath=`.spec.claim.name`
// +kubebuilder:printcolumn:name="Bytes",type=integer,JSONPath=`.spec.sizeBytes`
// +kubebuilder:printcolumn:name="Data",type=integer,JSONPath=`.status.usage.dataBytes`
// +kubebuilder:printcolumn:name="Held",type=integer,JSONPath=`.status.usage.heldBytes`
// +kubebuilder:printcolumn:name="Copies",type=integer,JSONPath=`.spec.replicationFactor`
// +kubebuilder:printcolumn:name="Host",type=string,JSONPath=`.spec.attachments[*].host`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Protection",type=string,JSONPath=`.status.attachments[*].protection`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type Volume struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec VolumeSpec `json:"spec"`
	// +optional
	Status VolumeStatus `json:"status,omitzero"`
}

// Stored is a Volume or a Snapshot.
//
// +kubebuilder:object:generate=false
type Stored interface {
	metav1.Object
	runtime.Object
	AsVolume() *Volume
	SetStatus(VolumeStatus)
}

// AsVolume is the volume itself.
func (v *Volume) AsVolume() *Volume { return v }

// SetStatus replaces the status.
func (v *Volume) SetStatus(status VolumeStatus) { v.Status = status }

// IsSnapshot is true for what Snapshot.AsVolume gives.
func (v *Volume) IsSnapshot() bool { return v.Kind == KindSnapshot }

// Title starts a message about it.
func (v *Volume) Title() string { return fmt.Sprintf("%s %q", cmp.Or(v.Kind, KindVolume), v.Name) }

// AwaitsCut is true for a new snapshot, clone or restored volume that cannot be used yet.
func (v *Volume) AwaitsCut() bool { return v.Spec.Origin != nil && !v.Status.Taken }

// Revision is the engines' number for this generation.
func (v *Volume) Revision() uint64 {
	return uint64(v.Spec.BaseRevision + v.Spec.SkippedRevisions + v.Generation)
}

// GenerationAt is the generation that a revision stands for, or zero for one from before this object.
func (v *Volume) GenerationAt(revision uint64) int64 {
	return max(0, int64(revision)-v.Spec.BaseRevision-v.Spec.SkippedRevisions)
}

// Precedes says which of two objects with one id stands for the data: the one in use, then the older.
func (v *Volume) Precedes(other *Volume) bool {
	return precedes(v, other, v.Status.ClusterID != "", other.Status.ClusterID != "")
}

// VolumeList is a list of Volumes.
//
// +kubebuilder:object:root=true
type VolumeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Volume `json:"items"`
}
