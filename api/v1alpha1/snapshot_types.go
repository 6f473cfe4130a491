package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Kinds of what engines keep.
const (
	KindVolume   = "Volume"
	KindSnapshot = "Snapshot"
)

// MaxGroupSize is how many snapshots can be cut at one instant.
const MaxGroupSize = 100

// ReasonLate is for a snapshot or a clone that will never be ready. The CSI controller makes another.
const ReasonLate = "Late"

// Origin is what a snapshot, a clone or a restored volume starts with: a volume's writes up to some cut.
type Origin struct {
	// A Volume is cut now. A Snapshot has made the cut already.
	// +kubebuilder:validation:Enum=Volume;Snapshot
	Kind string `json:"kind"`

	// That object's name, which is only for people and for CSI's answers.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Name string `json:"name,omitempty"`

	// The id of the volume that is cut.
	VolumeID ID `json:"volumeID"`

	// For a Volume, its status.nextCut.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=16777214
	Cut int32 `json:"cut"`
}

// SnapshotGroup names snapshots that are cut at one instant.
type SnapshotGroup struct {
	ID ID `json:"id"`
	// None is cut until this many exist.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Size int32 `json:"size"`
}

// SnapshotSpec is written by the CSI controller.
//
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.deleteData) || !oldSelf.deleteData || (has(self.deleteData) && self.deleteData)",message="deleteData cannot be taken back"
// +kubebuilder:validation:XValidation:rule="self.cluster == oldSelf.cluster && self.id == oldSelf.id && self.origin == oldSelf.origin && self.sizeBytes == oldSelf.sizeBytes && self.replicationFactor == oldSelf.replicationFactor && self.sectorSize == oldSelf.sectorSize && self.baseRevision == oldSelf.baseRevision && (has(self.group) ? has(oldSelf.group) && self.group == oldSelf.group : !has(oldSelf.group)) && (has(self.pinned) ? has(oldSelf.pinned) && self.pinned == oldSelf.pinned : !has(oldSelf.pinned))",message="only a snapshot's deleteData can change"
// +kubebuilder:validation:XValidation:rule="self.origin.kind == 'Volume'",message="a snapshot's origin must be a Volume"
type SnapshotSpec struct {
	// The StorageCluster's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=48
	Cluster string `json:"cluster"`

	// As a volume's.
	// +kubebuilder:validation:XValidation:rule="!self.startsWith('00000000000000')",message="id must be at least 256"
	ID ID `json:"id"`

	Origin Origin `json:"origin"`

	// +optional
	Group *SnapshotGroup `json:"group,omitempty"`

	// This and the next three are the volume's, as it was cut.
	// +optional
	Pinned *Member `json:"pinned,omitempty"`

	// +kubebuilder:validation:Minimum=4096
	// +kubebuilder:validation:Maximum=1125899906842624
	SizeBytes int64 `json:"sizeBytes"`

	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3
	ReplicationFactor int32 `json:"replicationFactor"`

	// +kubebuilder:validation:Enum=512;4096
	SectorSize int32 `json:"sectorSize"`

	// As a volume's.
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=4611686018427387904
	// +optional
	BaseRevision int64 `json:"baseRevision,omitempty"`

	// The order to free what only this snapshot holds, which cannot be taken back. The operator then
	// removes the object. Deleting the object without this frees nothing.
	// +optional
	DeleteData bool `json:"deleteData,omitempty"`
}

// SnapshotStatus is folded by the operator from the nodes' reports.
type SnapshotStatus struct {
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Ready is true once it can be restored.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// The id of the cluster that holds the data.
	// +optional
	ClusterID string `json:"clusterID,omitempty"`

	// Its content is fixed on every copy.
	// +optional
	Taken bool `json:"taken,omitempty"`

	// +optional
	Usage Usage `json:"usage,omitzero"`
}

// Snapshot is a volume's content at one instant. It shares its blocks with the volume, and outlives it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=orlop
// +kubebuilder:subresource:status
// +kubebuilder:selectablefield:JSONPath=`.spec.group.id`
// +kubebuilder:printcolumn:name="Volume",type=string,JSONPath=`.spec.origin.name`
// +kubebuilder:printcolumn:name="Bytes",type=integer,JSONPath=`.spec.sizeBytes`
// +kubebuilder:printcolumn:name="Data",type=integer,JSONPath=`.status.usage.dataBytes`
// +kubebuilder:printcolumn:name="Written",type=integer,JSONPath=`.status.usage.writtenBytes`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type Snapshot struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec SnapshotSpec `json:"spec"`
	// +optional
	Status SnapshotStatus `json:"status,omitzero"`
}

// AsVolume is the snapshot as engines keep it: a volume that no host is attached to. The two share their origin.
func (s *Snapshot) AsVolume() *Volume {
	spec, status := &s.Spec, &s.Status
	return &Volume{
		TypeMeta: metav1.TypeMeta{Kind: KindSnapshot}, ObjectMeta: s.ObjectMeta,
		Spec: VolumeSpec{
			Cluster: spec.Cluster, ID: spec.ID, Origin: &spec.Origin, Group: spec.Group, Pinned: spec.Pinned, SizeBytes: spec.SizeBytes,
			ReplicationFactor: spec.ReplicationFactor, SectorSize: spec.SectorSize, BaseRevision: spec.BaseRevision, DeleteData: spec.DeleteData,
		},
		Status: VolumeStatus{
			ObservedGeneration: status.ObservedGeneration, Conditions: status.Conditions, ClusterID: status.ClusterID, Taken: status.Taken,
			FencedGeneration: s.Generation, Usage: status.Usage,
		},
	}
}

// SetStatus takes the part of a volume's status that a snapshot has.
func (s *Snapshot) SetStatus(status VolumeStatus) {
	s.Status = SnapshotStatus{ObservedGeneration: status.ObservedGeneration, Conditions: status.Conditions, ClusterID: status.ClusterID, Taken: status.Taken, Usage: status.Usage}
}

// SnapshotList is a list of Snapshots.
//
// +kubebuilder:object:root=true
type SnapshotList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Snapshot `json:"items"`
}
