package v1alpha1

import (
	"iter"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ShardMapSpec says which stores should hold each shard, and which do. The operator writes members
// and plan. It also makes version 1 of the rest, whose later versions come from engines through agents.
//
// +kubebuilder:validation:XValidation:rule="size(self.shards) == size(oldSelf.shards)",message="the number of shards cannot change"
// +kubebuilder:validation:XValidation:rule="size(self.plan.shards) == size(self.shards)",message="the plan must list every shard"
// +kubebuilder:validation:XValidation:rule="self.plan.minCopies <= self.replicationFactor",message="plan.minCopies cannot exceed replicationFactor"
// +kubebuilder:validation:XValidation:rule="self.version > oldSelf.version || (self.shards == oldSelf.shards && self.active == oldSelf.active && has(self.lineage) == has(oldSelf.lineage) && (!has(self.lineage) || self.lineage == oldSelf.lineage))",message="shards, active and lineage change only with a higher version"
type ShardMapSpec struct {
	// The StorageCluster's name.
	// +kubebuilder:validation:MaxLength=48
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cluster cannot change"
	Cluster string `json:"cluster"`

	// The cluster's id, as on its drives.
	// +kubebuilder:validation:MaxLength=36
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="clusterID cannot change"
	ClusterID string `json:"clusterID"`

	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="replicationFactor cannot change"
	ReplicationFactor int32 `json:"replicationFactor"`

	// The stores, with those that are joining or leaving.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=512
	// +listType=map
	// +listMapKey=store
	Members []Member `json:"members"`

	Plan Plan `json:"plan"`

	// Rises with each change to lineage, active and shards.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:XValidation:rule="self >= oldSelf",message="version cannot fall"
	Version int64 `json:"version"`

	// A stamp for this version and for each of those before it. Version 1 has none.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	Lineage []ID `json:"lineage,omitempty"`

	// The stores that are not evicted.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=512
	// +listType=set
	Active []ID `json:"active"`

	// A shard's number is its position.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1024
	// +listType=atomic
	Shards []Shard `json:"shards"`

	// How old the copies are that are not in sync. Agents write it with the version that evicts a store.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Departures []Departure `json:"departures,omitempty"`

	// The last rollbacks, the oldest first. Agents write it with the version that carries one out.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	Rollbacks []Rollback `json:"rollbacks,omitempty"`
}

// Stamp tells this version from another of the same number. Version 1 has none.
func (s *ShardMapSpec) Stamp() ID {
	if len(s.Lineage) == 0 {
		return ""
	}
	return s.Lineage[0]
}

// HasMember says whether the store is among the members.
func (s *ShardMapSpec) HasMember(store ID) bool {
	return slices.ContainsFunc(s.Members, func(member Member) bool { return member.Store == store })
}

// IsHome says whether the plan gives the store any shard.
func (s *ShardMapSpec) IsHome(store ID) bool {
	return slices.ContainsFunc(s.Plan.Shards, func(shard PlannedShard) bool { return slices.Contains(shard.Homes, store) })
}

// IsInSync says whether the store has an in-sync copy of any shard.
func (s *ShardMapSpec) IsInSync(store ID) bool {
	return slices.ContainsFunc(s.Shards, func(shard Shard) bool { return slices.Contains(shard.InSync, store) })
}

// Plan is where the operator wants the copies. Engines get there by resync.
//
// +kubebuilder:validation:XValidation:rule="self.version > oldSelf.version || self == oldSelf",message="a plan changes only with a higher version"
// +kubebuilder:validation:XValidation:rule="(has(self.aligned) && self.aligned) == (has(oldSelf.aligned) && oldSelf.aligned)",message="aligned cannot change, since data is found by it"
type Plan struct {
	// +kubebuilder:validation:Minimum=1
	Version int64 `json:"version"`

	// A shard with fewer in-sync copies takes no writes.
	// +kubebuilder:validation:Minimum=1
	MinCopies int32 `json:"minCopies"`

	// How long a store may be silent before it is evicted.
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s') && duration(self) <= duration('10m')",message="failureTimeout must be from 1s to 10m"
	FailureTimeout metav1.Duration `json:"failureTimeout"`

	// All volumes have the same shard at the same offset, so that equal images are deduplicated on any number of nodes.
	// +optional
	Aligned bool `json:"aligned,omitempty"`

	// The stores that are down, on nodes that the StorageCluster abandons.
	// +kubebuilder:validation:MaxItems=512
	// +listType=atomic
	// +optional
	Abandoned []ID `json:"abandoned,omitempty"`

	// Set from the StorageCluster's order until it is carried out, or a lost node is back.
	// +optional
	Rollback *RollbackOrder `json:"rollback,omitempty"`

	// A shard's number is its position.
	// +kubebuilder:validation:MaxItems=1024
	// +listType=atomic
	Shards []PlannedShard `json:"shards"`
}

// PlannedShard names the stores that should hold one shard.
type PlannedShard struct {
	// The first should be the primary.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=3
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a == b))",message="a shard's homes must differ"
	// +listType=atomic
	Homes []ID `json:"homes"`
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
	// Includes the primary. A shard that is moving has its old copies and its new ones.
	// +kubebuilder:validation:MaxItems=16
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

	// The members that are not active.
	// +listType=map
	// +listMapKey=store
	// +optional
	Absent []Absence `json:"absent,omitempty"`

	// Since when some shard has had no in-sync copy on a node that is up.
	// +optional
	LostAt metav1.Time `json:"lostAt,omitzero"`

	// The last rollback, as far as its volumes have been told of it.
	// +optional
	Reported *Rollback `json:"reported,omitempty"`

	// The cordoned nodes whose engines are to have themselves evicted, so that no I/O waits for them when they stop.
	// +listType=set
	// +optional
	HandingOver []NodeName `json:"handingOver,omitempty"`
}

// Absence says since when a member has not been active, which starts the wait for its rebuild.
type Absence struct {
	Store ID          `json:"store"`
	Since metav1.Time `json:"since"`
	// The map's version at that time. A report of an earlier one is no sign of life.
	Version int64 `json:"version"`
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
// +kubebuilder:printcolumn:name="Plan",type=integer,JSONPath=`.spec.plan.version`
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

// HoldsAnything is true if a volume uses the map, or a node reports data in it.
func (s *ShardMapSpec) HoldsAnything(reports iter.Seq[*StorageNodeStatus], volumes []Volume) bool {
	for report := range reports {
		if report.MapReport(s.ReplicationFactor).MappedBytes > 0 {
			return true
		}
	}
	return slices.ContainsFunc(volumes, func(volume Volume) bool {
		return volume.Spec.ReplicationFactor == s.ReplicationFactor && volume.Spec.Pinned == nil
	})
}
