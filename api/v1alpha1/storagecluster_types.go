package v1alpha1

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// VolumesFinalizer is on a StorageCluster while it has volumes or snapshots.
const VolumesFinalizer = "orlop.io/volumes"

// ReasonNoShardMap is why a volume waits until its cluster has a map for its replication factor.
const ReasonNoShardMap = "NoShardMap"

// StorageClusterSpec says which nodes and drives make up the pool.
//
// +kubebuilder:validation:XValidation:rule="!has(self.minCopies) || self.minCopies <= self.replicationFactor",message="minCopies cannot exceed replicationFactor",fieldPath=".minCopies"
type StorageClusterSpec struct {
	// How many nodes hold a copy of each block, unless a StorageClass says otherwise. Fixed once the cluster has formed.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3
	// +optional
	ReplicationFactor int32 `json:"replicationFactor,omitempty"`

	// How many shards the stripes of all volumes are spread over. Fixed once the cluster has formed.
	// +kubebuilder:default=256
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1024
	// +optional
	Shards int32 `json:"shards,omitempty"`

	// A shard with fewer in-sync copies takes no writes. The default is 2 with three copies, and otherwise 1.
	// +kubebuilder:validation:Minimum=1
	// +optional
	MinCopies *int32 `json:"minCopies,omitempty"`

	// The most that the sizes of all volumes' copies may add up to, in percent of the pool's usable space.
	// By default there is no limit.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	// +optional
	OvercommitPercent *int32 `json:"overcommitPercent,omitempty"`

	// A node label, such as topology.kubernetes.io/zone. Nodes with one value of it hold at most one
	// copy of a block between them. By default each node is its own domain.
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:XValidation:rule="self.matches('^(([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')",message="failureDomain must be the key of a node label, like topology.kubernetes.io/zone"
	// +optional
	FailureDomain string `json:"failureDomain,omitempty"`

	// How long a node may be silent before the others go on without it.
	// +kubebuilder:default="3s"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('10m')",message="failureTimeout must be from 1s to 10m, written like 3s or 1m30s"
	// +optional
	FailureTimeout *metav1.Duration `json:"failureTimeout,omitempty"`

	// How long a node may be away before its copies are rebuilt on other nodes.
	// +kubebuilder:default="10m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('8760h')",message="rebuildAfter must be from 1s to 8760h, written like 10m or 1h30m; a day is 24h"
	// +optional
	RebuildAfter *metav1.Duration `json:"rebuildAfter,omitempty"`

	// Nodes that are down and will not return. A shard's one remaining copy then goes on without them,
	// although nothing has checked it. If its drives lack writes that it once had, those are lost.
	// +kubebuilder:validation:MaxItems=256
	// +listType=set
	// +optional
	AbandonNodesAcceptingDataLoss []NodeName `json:"abandonNodesAcceptingDataLoss,omitempty"`

	// Outages, by the id that the Ready condition gives, whose nodes are gone for good. Shards that had all their
	// in-sync copies there go on from the newest copy that is left, or empty, and lose what was written since.
	// +kubebuilder:validation:MaxItems=16
	// +listType=set
	// +optional
	RollBackAcceptingDataLoss []OutageID `json:"rollBackAcceptingDataLoss,omitempty"`

	// When the pods of a dead node are freed to start elsewhere.
	// +kubebuilder:default={}
	// +optional
	WorkloadFailover WorkloadFailover `json:"workloadFailover,omitzero"`

	// When and how fast each node reads its data back, to find and repair damage.
	// +kubebuilder:default={}
	// +optional
	Scrub Scrub `json:"scrub,omitzero"`

	// How hosts and engines prove who they are.
	// +kubebuilder:default={}
	// +optional
	Security Security `json:"security,omitzero"`

	// The id of the Orlop cluster that the drives already hold. Its map and volumes are brought back
	// from them, each volume with a retained PersistentVolume.
	// +kubebuilder:validation:MaxLength=36
	// +kubebuilder:validation:XValidation:rule="self.matches('^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$')",message="adopt must be a cluster's id, a UUID in lower case; the Configured condition names the one on the drives"
	// +optional
	Adopt string `json:"adopt,omitempty"`

	// Orders the nodes to convert drives of an earlier format to this one. That cannot be undone, and removing the
	// field does not take the order back. A new cluster needs none.
	// +kubebuilder:validation:XValidation:rule="self == 2",message="driveFormat can only be 2, which converts the drives for good; to put that off, leave it out"
	// +optional
	DriveFormat int32 `json:"driveFormat,omitempty"`

	// The labels that a storage node must have. Empty selects every node.
	// +kubebuilder:validation:MaxProperties=64
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// The taints that a storage node may have.
	// +kubebuilder:validation:MaxItems=64
	// +listType=atomic
	// +optional
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// The drives to claim on each node. With none, drives are only listed.
	// +optional
	Drives DriveSelection `json:"drives,omitzero"`

	// Nodes whose drives are selected in another way.
	// +kubebuilder:validation:MaxItems=256
	// +listType=map
	// +listMapKey=name
	// +optional
	NodeOverrides []NodeOverride `json:"nodeOverrides,omitempty"`

	// The bound on each engine's memory. The default is 1Gi, and where a node has over 1 TiB of capacity drives,
	// 150 MB more for each TB of the largest node.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=24
	// +kubebuilder:validation:XValidation:rule="isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('256Mi')) && !quantity(string(self)).isGreaterThan(quantity('1Ti'))",message="memory must be from 256Mi to 1Ti, written like 512Mi or 2Gi"
	// +optional
	Memory *resource.Quantity `json:"memory,omitempty"`

	// How many cores each engine serves I/O on. A change restarts the node pods one by one.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=16
	// +optional
	Cores *int32 `json:"cores,omitempty"`

	// The CPU request and limit of each engine, where it is not to be a whole CPU for each core: from 100m to 256.
	// ---
	// hack/crdlimits writes its schema.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	CPU *resource.Quantity `json:"cpu,omitempty"`

	Hardware `json:",inline"`
}

// Scrub checks all that a node stores, and compares its copies with those on other nodes.
type Scrub struct {
	// With false, a node scrubs only for the sake of "at".
	// +kubebuilder:default=true
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// From the start of one scrub to that of the next.
	// +kubebuilder:default="168h"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('8760h')",message="interval must be from 1s to 8760h, written like 12h; a week is 168h; to turn scrubs off, set enabled: false"
	// +optional
	Interval *metav1.Duration `json:"interval,omitempty"`

	// The most bytes that a node's scrub reads in a second. Only the default is no limit: a node that
	// stores too much for it reads as fast as the interval needs.
	// ---
	// Agents of release 0.1.0 crash if the field is absent, and its CRD stored the default in every object.
	// +kubebuilder:default="32Mi"
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=24
	// +kubebuilder:validation:XValidation:rule="isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1M')) && !quantity(string(self)).isGreaterThan(quantity('1Ti'))",message="rate is bytes a second, from 1M to 1Ti, written like 32Mi"
	// +optional
	Rate *resource.Quantity `json:"rate,omitempty"`

	// Once this time has come, each node whose last scrub began before it starts another.
	// +optional
	At *metav1.Time `json:"at,omitempty"`
}

// WorkloadFailover fences a dead node's volumes, and deletes the pods that use them.
type WorkloadFailover struct {
	// +kubebuilder:default=true
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// How long Kubernetes must have found the node unreachable.
	// +kubebuilder:default="60s"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('24h')",message="after must be from 1s to 24h, written like 60s or 5m; to turn failover off, set enabled: false"
	// +optional
	After *metav1.Duration `json:"after,omitempty"`
}

// NodeOverride replaces spec.drives, whole, for one node.
type NodeOverride struct {
	// The node's name.
	Name NodeName `json:"name"`
	// The drives to claim on this node. With none, the node stores nothing.
	// +optional
	Drives DriveSelection `json:"drives,omitzero"`
}

// CopiesNeeded is minCopies or its default. For another replication factor than the cluster's, minCopies
// can only lower the default.
func (s *StorageClusterSpec) CopiesNeeded(replicationFactor int32) int32 {
	usual := replicationFactor/2 + replicationFactor%2
	if s.MinCopies == nil || replicationFactor != s.ReplicationFactor && *s.MinCopies > usual {
		return usual
	}
	return *s.MinCopies
}

// DrivesFor is the selection that holds on a node.
func (s *StorageClusterSpec) DrivesFor(node string) DriveSelection {
	for _, override := range s.NodeOverrides {
		if override.Name == node {
			return override.Drives
		}
	}
	return s.Drives
}

// StorageCluster pools the drives of a set of nodes. Only one is active in a Kubernetes cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=orlop
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Copies",type=integer,JSONPath=`.spec.replicationFactor`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Healthy",type=string,JSONPath=`.status.conditions[?(@.type=="Healthy")].status`
// +kubebuilder:printcolumn:name="Configured",type=string,JSONPath=`.status.conditions[?(@.type=="Configured")].status`
// +kubebuilder:printcolumn:name="Up-to-date",type=string,JSONPath=`.status.conditions[?(@.type=="UpToDate")].status`
// +kubebuilder:printcolumn:name="Full",type=string,JSONPath=`.status.conditions[?(@.type=="PoolFull")].status`
// +kubebuilder:printcolumn:name="Observed",type=date,JSONPath=`.status.observedAt`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Problem",type=string,JSONPath=`.status.problems[0].message`
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 48",message="the name must have at most 48 characters"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.status) || !has(oldSelf.status.shardMap) || self.spec.replicationFactor == oldSelf.spec.replicationFactor",message="replicationFactor cannot change once the cluster has formed; keep the old value",fieldPath=".spec.replicationFactor"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.status) || !has(oldSelf.status.shardMap) || self.spec.shards == oldSelf.spec.shards",message="shards cannot change once the cluster has formed; keep the old value",fieldPath=".spec.shards"
type StorageCluster struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +kubebuilder:default={}
	// +optional
	Spec StorageClusterSpec `json:"spec,omitzero"`
	// +optional
	Status StorageClusterStatus `json:"status,omitzero"`
}

// Adopts says whether the order to adopt is in force.
func (c *StorageCluster) Adopts() bool { return c.Spec.Adopt != "" && c.Spec.Adopt == c.Status.ID }

// IsGoing is true once it is being deleted and no volume holds that up.
func (c *StorageCluster) IsGoing() bool {
	return !c.DeletionTimestamp.IsZero() && !slices.Contains(c.Finalizers, VolumesFinalizer)
}

// Precedes says which of two clusters is active: the one that has an id, then the older.
func (c *StorageCluster) Precedes(other *StorageCluster) bool {
	return precedes(c, other, c.Status.ID != "", other.Status.ID != "")
}

// StorageClusterList is a list of StorageClusters.
//
// +kubebuilder:object:root=true
type StorageClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []StorageCluster `json:"items"`
}

// Active is nil for an empty list.
func (l *StorageClusterList) Active() (active *StorageCluster) {
	for i := range l.Items {
		if active == nil || l.Items[i].Precedes(active) {
			active = &l.Items[i]
		}
	}
	return active
}
