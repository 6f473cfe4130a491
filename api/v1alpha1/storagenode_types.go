package v1alpha1

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConditionDrivesUsable is false on a StorageNode while a selected drive cannot be used.
const ConditionDrivesUsable = "DrivesUsable"

// ConditionNetworkUsable is false on a StorageNode while it lacks an address or a link in one of its subnets.
const ConditionNetworkUsable = "NetworkUsable"

// ConditionAccelerated is on a StorageNode while cards are asked for, and says whether one works without errors.
const ConditionAccelerated = "Accelerated"

// ReasonNoCard means that a node has no card that could be tried.
const ReasonNoCard = "NoCard"

// Reasons of a StorageNode's Ready condition.
const (
	// ReasonServing is the one reason that makes it true.
	ReasonServing = "Serving"
	// ReasonStarting means that the drives are not examined yet, or the store is opening.
	ReasonStarting = "Starting"
	// ReasonEngineDown means that the engine does not answer.
	ReasonEngineDown = "EngineDown"
	// ReasonEngineFailed means that the store did not open, or stopped.
	ReasonEngineFailed = "EngineFailed"
	// ReasonNoDrives means that the node has no usable capacity drive. The cluster forms without it.
	ReasonNoDrives = "NoDrives"
	// ReasonDrivesIncomplete means that the node has usable drives, but not all that were asked for.
	ReasonDrivesIncomplete = "DrivesIncomplete"
	// ReasonStoreMissing means that the store which the shard map names is not on the node's drives.
	ReasonStoreMissing = "StoreMissing"
	// ReasonSilent makes it unknown, as it does the conditions of the node's Drives. The operator sets it when the agent does not answer.
	ReasonSilent = "Silent"
)

// ConditionAwaitsNodes is there only while a node needs others to make a lost ShardMap again.
const ConditionAwaitsNodes = "AwaitsNodes"

// Endpoint is where an engine listens.
type Endpoint struct {
	// The node's own IP address.
	Address string `json:"address"`
	// Where hosts and peers connect: one for each of spec.network.subnets that the node is in, or else that address.
	// +listType=atomic
	// +optional
	Storage []StorageAddress `json:"storage,omitempty"`

	NVMePort int32 `json:"nvmePort"`
	PeerPort int32 `json:"peerPort"`
	// For attachments with TLS.
	// +optional
	NVMeTLSPort int32 `json:"nvmeTLSPort,omitempty"`
	// Where the agent answers queries about usage and changed blocks, and serves metrics.
	// +optional
	QueryPort int32 `json:"queryPort,omitempty"`
}

// StorageAddress is one of an engine's addresses.
type StorageAddress struct {
	Address string `json:"address"`
	// +optional
	Subnet string `json:"subnet,omitempty"`
	// That of its interface, in a subnet.
	// +optional
	MTU int32 `json:"mtu,omitempty"`
	// The engine takes hosts by RDMA there.
	// +optional
	RDMA bool `json:"rdma,omitempty"`
}

// StorageAddresses has at least one.
func (e *Endpoint) StorageAddresses() []StorageAddress {
	if len(e.Storage) == 0 {
		return []StorageAddress{{Address: e.Address}}
	}
	return e.Storage
}

// MapReport is zero where the node, which may be nil, says nothing of the map for that replication factor.
func (s *StorageNodeStatus) MapReport(replicationFactor int32) MapReport {
	if s != nil {
		for _, report := range s.Maps {
			if report.ReplicationFactor == replicationFactor {
				return report
			}
		}
	}
	return MapReport{}
}

// StorageNodeStatus is an agent's report. An idle agent does not rewrite it.
type StorageNodeStatus struct {
	// Ready, DrivesUsable, NetworkUsable, Accelerated and AwaitsNodes.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// The operator sets this when it cannot reach the agent's port. An agent that runs takes it away.
	// +optional
	AskedAt metav1.Time `json:"askedAt,omitzero"`

	// The id of the cluster that the agent works for.
	// +optional
	ClusterID string `json:"clusterID,omitempty"`

	// The generation of the StorageCluster by which the drives were last selected.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Stands for the image and the settings of the node pod that reports.
	// +optional
	PodRevision string `json:"podRevision,omitempty"`

	// The StorageCluster's status.security.secrets that the engine has.
	// +optional
	Secrets string `json:"secrets,omitempty"`

	// The store on this node's drives.
	// +optional
	Store ID `json:"store,omitempty"`

	// +optional
	Endpoint Endpoint `json:"endpoint,omitzero"`

	// The selectors that match no drive here, such as capacity[0].
	// +listType=atomic
	// +optional
	UnmatchedSelectors []string `json:"unmatchedSelectors,omitempty"`

	// +optional
	Pool *PoolReport `json:"pool,omitempty"`

	// +optional
	Gateway *GatewayReport `json:"gateway,omitempty"`

	// The latest scrub.
	// +optional
	Scrub *ScrubReport `json:"scrub,omitempty"`

	// +listType=map
	// +listMapKey=replicationFactor
	// +optional
	Maps []MapReport `json:"maps,omitempty"`

	// The engine is kept from running for much of the time, or lately was, and most others are not.
	// +optional
	Slow bool `json:"slow,omitempty"`

	// The peers that the engine has no link to.
	// +listType=map
	// +listMapKey=store
	// +optional
	Unreachable []UnreachablePeer `json:"unreachable,omitempty"`

	// The volumes that the engine knows and that have a Volume object, sorted by id.
	// +listType=atomic
	// +optional
	Volumes []VolumeReport `json:"volumes,omitempty"`

	// Up to 100 volumes of which the engine has a later revision than their object, with nothing new but gateways and
	// hosts' addresses. That follows a restore of etcd.
	// +listType=atomic
	// +optional
	NewerGateways []NewerGateways `json:"newerGateways,omitempty"`

	// The ids of up to 100 volumes whose writes through this gateway have lately failed for lack of room.
	// +listType=atomic
	// +optional
	RefusedVolumes []ID `json:"refusedVolumes,omitempty"`

	// The ids of up to 100 volumes that keep their data here although their Volume object is gone.
	// +listType=atomic
	// +optional
	OrphanedVolumes []ID `json:"orphanedVolumes,omitempty"`
}

// PoolReport is a node's space. It lags by a few seconds.
type PoolReport struct {
	CapacityBytes int64 `json:"capacityBytes"`
	// How much more block data fits.
	AvailableBytes int64 `json:"availableBytes"`
	// What this node's copies map.
	MappedBytes int64 `json:"mappedBytes"`
	// Live block data with its headers.
	StoredBytes int64 `json:"storedBytes"`
	// The part of mappedBytes that pinned volumes have.
	// +optional
	PinnedBytes int64 `json:"pinnedBytes,omitempty"`
	// The part of availableBytes that is kept for volumes with a reserve. It may be more than there is.
	// +optional
	KeptBytes int64 `json:"keptBytes,omitempty"`
	// The sum of those volumes' sizes.
	// +optional
	ReservedBytes int64 `json:"reservedBytes,omitempty"`
	// Blocks and pages that came from the read cache since the store was opened.
	// +optional
	ReadCacheHits int64 `json:"readCacheHits,omitempty"`
	// This node refuses new data.
	// +optional
	Full bool `json:"full,omitempty"`
	// Blocks that failed their checksum here since the store was opened.
	// +optional
	DamagedBlocks int64 `json:"damagedBlocks,omitempty"`
	// Those of them that were fetched from another copy and stored anew.
	// +optional
	RepairedBlocks int64 `json:"repairedBlocks,omitempty"`
	// Volumes' blocks that were damaged on every in-sync copy when they were last looked at.
	// +optional
	LostBlocks int64 `json:"lostBlocks,omitempty"`
	// Stripes in which the latest scrub found this node's copy to differ from its primary's.
	// +optional
	DifferingStripes int64 `json:"differingStripes,omitempty"`
}

// ScrubReport is a scrub's progress.
type ScrubReport struct {
	Began metav1.Time `json:"began"`
	// 100 when it has ended.
	Percent int32 `json:"percent"`
}

// MapReport is an engine's view of one ShardMap.
type MapReport struct {
	ReplicationFactor int32 `json:"replicationFactor"`
	Version           int64 `json:"version"`
	// The first of that version's lineage.
	// +optional
	Stamp ID `json:"stamp,omitempty"`
	// The version of the plan.
	// +optional
	Plan int64 `json:"plan,omitempty"`
	// The shards whose primary is here.
	Led int32 `json:"led"`
	// Those of them that take writes.
	Writable int32 `json:"writable"`
	// Shards led here whose only in-sync copy has less than it once acknowledged.
	// +optional
	Diverged int32 `json:"diverged,omitempty"`
	// The shards that this store is to hold and has yet to catch up on.
	// +optional
	Resyncing int32 `json:"resyncing,omitempty"`
	// What resync has received since the store was opened.
	// +optional
	FetchedBytes int64 `json:"fetchedBytes,omitempty"`
	// The shards that have moved away, and whose blocks are not freed here yet.
	// +optional
	Shedding int32 `json:"shedding,omitempty"`
	// This map's part of the pool's mappedBytes.
	// +optional
	MappedBytes int64 `json:"mappedBytes,omitempty"`
}

// UnreachablePeer is a link that is down.
type UnreachablePeer struct {
	Store ID               `json:"store"`
	Since metav1.MicroTime `json:"since"`
	// +optional
	Error string `json:"error,omitempty"`
}

// VolumeReport is how far an engine has followed a Volume or a Snapshot. There is none for one whose status says it all.
type VolumeReport struct {
	ID ID `json:"id"`
	// The generation that is on this node's drives and that its exports follow.
	Generation int64 `json:"generation"`
	// The generation up to which fences hold here.
	// +optional
	Fenced int64 `json:"fenced,omitempty"`
	// The number for its next cut.
	// +optional
	NextCut int32 `json:"nextCut,omitempty"`
	// What it has from its origin is fixed here.
	// +optional
	Taken bool `json:"taken,omitempty"`
	// That will never be so, because its origin had gone on or been deleted.
	// +optional
	Late bool `json:"late,omitempty"`
	// Deleted, and its space is free.
	// +optional
	Purged bool `json:"purged,omitempty"`
	// Why the engine refuses the latest generation.
	// +optional
	Error string `json:"error,omitempty"`
}

// NewerGateways is what a Volume lacks of the revision that an engine has.
type NewerGateways struct {
	ID ID `json:"id"`
	// The generation of the Volume that the engine's revision was compared with.
	Generation int64 `json:"generation"`
	// The engine's.
	Revision int64 `json:"revision"`
	// In the order of the Volume's.
	// +listType=atomic
	Attachments []AttachmentGateways `json:"attachments"`
}

// AttachmentGateways is the part of an attachment that follows the cluster.
type AttachmentGateways struct {
	// +listType=atomic
	Gateways []string `json:"gateways"`
	// +listType=atomic
	// +optional
	HostAddresses []string `json:"hostAddresses,omitempty"`
}

// StorageNode reports on the node of the same name. Its agent makes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=orlop
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.endpoint.address`
// +kubebuilder:printcolumn:name="Store",type=string,JSONPath=`.status.store`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type StorageNode struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Status StorageNodeStatus `json:"status,omitzero"`
}

// StorageNodeList is a list of StorageNodes.
//
// +kubebuilder:object:root=true
type StorageNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []StorageNode `json:"items"`
}

// IsContested is true if a node other than the named one reports this address with this query or peer port. An answer
// from there proves nothing, since a dead node's address can go to another. A node that was found silent has no say.
func (l *StorageNodeList) IsContested(node, address string, port int32) bool {
	for i := range l.Items {
		other := &l.Items[i]
		at := &other.Status.Endpoint
		if other.Name != node && (at.QueryPort == port || at.PeerPort == port) &&
			(at.Address == address || slices.ContainsFunc(at.Storage, func(s StorageAddress) bool { return s.Address == address })) &&
			!meta.IsStatusConditionPresentAndEqual(other.Status.Conditions, ConditionReady, metav1.ConditionUnknown) {
			return true
		}
	}
	return false
}
