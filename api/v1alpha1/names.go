package v1alpha1

import (
	"crypto/sha256"
	"fmt"
	"strconv"
)

// Names that several programs must agree on.
const (
	// CSIDriverName is the provisioner of Orlop's StorageClasses.
	CSIDriverName = "csi.orlop.io"
	// StorageClassName is the class that the operator makes.
	StorageClassName = "orlop"
	// MemberLabel holds the cluster's id on each node that has copies, and keeps its node pod there.
	MemberLabel = "orlop.io/member"
	// NameLabel is on each node pod, with the value NodePodName.
	NameLabel = "app.kubernetes.io/name"
	// NodePodName names the DaemonSet of agents and engines.
	NodePodName = "orlop-node-agent"
	// StateDir is where a storage node keeps what its agent needs without the API.
	StateDir = "/var/lib/orlop"
	// DefaultNVMePort is where gateways listen for hosts.
	DefaultNVMePort = 4460
	// DefaultPeerPort is where engines listen for each other.
	DefaultPeerPort = 4461
	// DefaultQueryPort is where agents answer the operator and the CSI controller.
	DefaultQueryPort = 4462
	// DefaultNVMeTLSPort is where gateways listen for hosts that use TLS.
	DefaultNVMeTLSPort = 4463
	// TopologyKey is the label by which a pinned volume names its node. Kubelet sets it for the CSI plugin.
	TopologyKey = "orlop.io/node"
	// SecretIDField holds the cluster's id in its Secret.
	SecretIDField = "id"
	// SecretKeyField holds, in the cluster's Secret, what peers must prove that they know.
	SecretKeyField = "key"
)

// Version is the release, and the chart's appVersion.
const Version = "0.1.0"

// ConditionReady is the condition that sums up an object.
const ConditionReady = "Ready"

// ReasonOlderThanData means that a Volume is not Ready because engines hold a later revision of it.
const ReasonOlderThanData = "OlderThanData"

// TopologyValue is a node's name, made short enough for a label.
func TopologyValue(node string) string {
	if len(node) <= 63 {
		return node
	}
	return fmt.Sprintf("%.46s-%.8x", node, sha256.Sum256([]byte(node)))
}

// SecretName names the Secret with a cluster's id and key, in the operator's namespace.
func SecretName(cluster string) string { return "orlop-cluster-" + cluster }

// ShardMapName names a cluster's map for one replication factor.
func ShardMapName(cluster string, replicationFactor int32) string {
	return fmt.Sprintf("%s-rf%d", cluster, replicationFactor)
}

// ID is a store's or a volume's 64-bit id, as 16 hex digits.
//
// +kubebuilder:validation:Pattern=`^[0-9a-f]{16}$`
// +kubebuilder:validation:MaxLength=16
type ID string

// NewID formats an id.
func NewID(id uint64) ID { return ID(fmt.Sprintf("%016x", id)) }

// Uint64 is the id's value, or zero for an empty id. The API server admits no malformed one.
func (id ID) Uint64() uint64 {
	value, _ := strconv.ParseUint(string(id), 16, 64)
	return value
}

// NodeName is the name of a Kubernetes node.
//
// +kubebuilder:validation:MinLength=1
// +kubebuilder:validation:MaxLength=253
type NodeName = string
