package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ShardMapSpec says which stores hold each shard.
//
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a shard map cannot change"
type ShardMapSpec struct {
	// The StorageCluster's name.
	// +kubebuilder:validation:MaxLength=48
	Cluster string `json:"cluster"`

	// The cluster's id, as on its drives.
	// +kubebuilder:validation:MaxLength=36
	ClusterID string `json:"clusterID"`

	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3
	ReplicationFactor int32 `json:"replicationFactor"`

	// +kubebuilder:validation:Minimum=1
	Version int64 `json:"version"`

	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +listType=map
	// +listMapKey=store
	Members []Member `json:"members"`

	// A shard's number is its position.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1024
	// +listType=atomic
	Shards []Shard `json:"shards"`
}

// Member is a store. A node whose drives are wiped is no longer that member.
type Member struct {
	Store ID       `json:"store"`
	Node  NodeName `json:"node"`
}

// Shard names the copies of one shard.
//
// +kubebuilder:validation:XValidation:rule="self.primary in self.inSync",message="the primary must be in sync"
type Shard struct {
	// +kubebuilder:validation:Minimum=1
	Epoch   int32 `json:"epoch"`
	Primary ID    `json:"primary"`
	// Includes the primary.
	// +kubebuilder:validation:MaxItems=3
	// +listType=set
	InSync []ID `json:"inSync"`
}

// ShardMapStatus tells agents where the members are, so that none has to watch the others.
type ShardMapStatus struct {
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Ready is true while every shard takes writes.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Each member's last known address.
	// +listType=map
	// +listMapKey=store
	// +optional
	Endpoints []MemberEndpoint `json:"endpoints,omitempty"`
}

// MemberEndpoint is where a member listens.
type MemberEndpoint struct {
	Member   `json:",inline"`
	Endpoint `json:",inline"`
}

// ShardMap places a cluster's shards for one replication factor. The operator makes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=orlop
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.cluster`
// +kubebuilder:printcolumn:name="Copies",type=integer,JSONPath=`.spec.replicationFactor`
// +kubebuilder:printcolumn:name="Version",type=integer,JSONPath=`.spec.version`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ShardMap struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec ShardMapSpec `json:"spec"`
	// +optional
	Status ShardMapStatus `json:"status,omitzero"`
}

// ShardMapList is a list of ShardMaps.
//
// +kubebuilder:object:root=true
type ShardMapList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []ShardMap `json:"items"`
}
