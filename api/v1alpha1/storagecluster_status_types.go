package v1alpha1

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StatusRefresh is how old the operator lets status.observedAt get.
const StatusRefresh = 15 * time.Second

// Conditions of a StorageCluster, beside Ready.
const (
	// ConditionHealthy is true while every shard has all its planned copies in sync.
	ConditionHealthy = "Healthy"
	// ConditionConfigured is false while a part of the spec cannot be honoured.
	ConditionConfigured = "Configured"
	// ConditionDrainable is false while the drain of a cordoned node has to wait.
	ConditionDrainable = "Drainable"
	// ConditionPoolFull is true while a node refuses new data.
	ConditionPoolFull = "PoolFull"
	// ConditionPoolFilling is true while a node has used or kept 75% of its room.
	ConditionPoolFilling = "PoolFilling"
	// ConditionUpToDate is false while some node pods have an earlier image or settings.
	ConditionUpToDate = "UpToDate"
	// ConditionMemoryFits is false while the engines' memory is too little for some node's drives, or too much for some node.
	ConditionMemoryFits = "MemoryFits"
	// ConditionReporting is false while the agent of a node that was serving does not answer.
	ConditionReporting = "Reporting"
)

// ReasonHalted means that a node's new pod does not work, so the others keep their old ones.
const ReasonHalted = "Halted"

// StorageClusterStatus says whether the cluster serves, and what is missing.
type StorageClusterStatus struct {
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// When the operator last found this status to be true. It does so at least every 15 s while it runs.
	// +optional
	ObservedAt metav1.Time `json:"observedAt,omitzero"`

	// Ready, Healthy, Reporting, Configured, UpToDate, MemoryFits, Drainable, Rebuildable, ZonesSpread, PoolFilling and PoolFull.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// What the conditions report, one by one and the gravest first. There are at most 100.
	// +listType=atomic
	// +optional
	Problems []Problem `json:"problems,omitempty"`

	// The ids of up to 100 volumes whose writes have lately failed for lack of room.
	// +listType=atomic
	// +optional
	RefusedVolumes []ID `json:"refusedVolumes,omitempty"`

	// The UUID that is written on the cluster's drives.
	// +optional
	ID string `json:"id,omitempty"`

	// The name of the ShardMap, once the cluster has formed.
	// +optional
	ShardMap string `json:"shardMap,omitempty"`

	// The highest spec.driveFormat that was ever given.
	// +optional
	DriveFormat int32 `json:"driveFormat,omitempty"`

	// The nodes in the shard map, by name.
	// +listType=map
	// +listMapKey=name
	// +optional
	Nodes []ClusterNode `json:"nodes,omitempty"`

	// What can be lost at once, as things stand.
	// +listType=atomic
	// +optional
	Tolerates []Tolerance `json:"tolerates,omitempty"`

	// While the ShardMap is lost: where the stores listen, so that they can link and make it again.
	// +listType=atomic
	// +optional
	Endpoints []MemberEndpoint `json:"endpoints,omitempty"`

	// +optional
	Usage *ClusterUsage `json:"usage,omitempty"`

	// Up to 64 earlier values of usage.fullestPPM, the oldest first, since the capacity last changed.
	// +listType=atomic
	// +optional
	History []Fill `json:"history,omitempty"`

	// What is in force.
	// +optional
	Security SecurityStatus `json:"security,omitzero"`
}

// Fill is how full the fullest node was.
type Fill struct {
	At metav1.Time `json:"at"`
	// In millionths.
	PPM int32 `json:"ppm"`
	// The pool's, at that time. With another, the history starts afresh.
	CapacityBytes int64 `json:"capacityBytes"`
}

// ReasonDrainBlocked means that a node which is no longer selected cannot give its copies up.
const ReasonDrainBlocked = "DrainBlocked"

// Problem is one thing that is wrong with a cluster.
type Problem struct {
	// The type of the condition that reports it.
	Condition string `json:"condition"`
	// +optional
	Reason string `json:"reason,omitempty"`
	// The node that it is about, if it is about one.
	// +optional
	Node NodeName `json:"node,omitempty"`
	// The cause and the remedy.
	Message string `json:"message"`
}

// ClusterNode is a node that stores data and can be a gateway.
type ClusterNode struct {
	Name NodeName `json:"name"`
	// Whether its engine serves, as far as its own and its peers' reports tell.
	Up bool `json:"up"`
	// Neither its agent nor that of a peer answers, so up is only what was last reported.
	// +optional
	Unknown bool `json:"unknown,omitempty"`
	// It is being drained, and is no gateway for new attachments.
	// +optional
	Leaving bool `json:"leaving,omitempty"`
}

// ClusterUsage sums the nodes' reports. It lags by a few seconds.
type ClusterUsage struct {
	// Set while a node's part in these figures is as old as this, because it has not reported since.
	// +optional
	StaleSince metav1.Time `json:"staleSince,omitzero"`
	// The room on all capacity drives.
	CapacityBytes int64 `json:"capacityBytes"`
	// How much more block data fits, with every copy counted.
	AvailableBytes int64 `json:"availableBytes"`
	// The part of that which is kept for volumes with a reserve.
	// +optional
	KeptBytes int64 `json:"keptBytes,omitempty"`
	// How much more data fits in volumes with the cluster's replication factor, if it neither compresses nor repeats.
	// The node that fills first decides.
	// +optional
	WritableBytes *int64 `json:"writableBytes,omitempty"`
	// What volumes map, counted once.
	LogicalBytes int64 `json:"logicalBytes"`
	// Live block data with its headers, with every copy counted. It leaves out the write log.
	StoredBytes int64 `json:"storedBytes"`
	// How much of its room the fullest node has used or kept, in millionths. Writes fail when that is all.
	// +optional
	FullestPPM int32 `json:"fullestPPM,omitempty"`
}
