package claim

import (
	"slices"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// Target is what is asked of a node.
type Target struct {
	ClusterID string
	Node      string
	// The StorageCluster's generation, or zero when the target comes from the state folder.
	Generation int64
	Selection  v1alpha1.DriveSelection
	// What the node's Drives order, by their names.
	Orders map[string]v1alpha1.DriveSpec
	Formed bool
	// That of the cluster's own map.
	ReplicationFactor int32
	// Drives of an earlier format may be opened, which converts them.
	MayConvert bool
	// The UID of a StorageCluster that adopts the drives, and so may bring a new key.
	Adopter string
	// The StorageCluster's UID, or empty when the target comes from the state folder.
	ClusterUID string
	// The store that the node should have, where that is known.
	Store v1alpha1.ID
	// Where it is not, the store that the node last served. That counts only if a drive has it.
	LastStore v1alpha1.ID
	// That store was being replaced, so it counts only if the drives hold no other.
	Discarded bool
	// The shard map is known, and no shard or pinned volume has its only in-sync copy on this node.
	Replaceable bool
	// Some shard has an in-sync copy on this node.
	InSync bool
}

func (t *Target) owns(label *enginepb.DriveLabel) bool {
	return label != nil && label.GetCluster() == t.ClusterID && label.GetNode() == t.Node
}

// Place fills in what the maps say of the node. A wiped node has two members for a while.
func (t *Target) Place(shardMaps []v1alpha1.ShardMap) {
	t.Replaceable = len(shardMaps) > 0
	for _, m := range shardMaps {
		for _, member := range m.Spec.Members {
			if member.Node != t.Node {
				continue
			}
			t.InSync = t.InSync || m.Spec.IsInSync(member.Store)
			if slices.ContainsFunc(m.Spec.Shards, func(s v1alpha1.Shard) bool { return len(s.InSync) == 1 && s.InSync[0] == member.Store }) {
				t.Store, t.Replaceable = member.Store, false
				return
			}
			if t.Store == "" || m.Spec.IsHome(member.Store) {
				t.Store = member.Store
			}
		}
	}
}

// Pin keeps a store from being given up or replaced while a pinned volume has its only copy there.
func (t *Target) Pin(volumes []*v1alpha1.Volume) {
	for _, volume := range volumes {
		if pinned := volume.Spec.Pinned; pinned != nil && pinned.Store == t.Store && !volume.Spec.DeleteData {
			t.Replaceable = false
		}
	}
}

// Prefer notes the store that the node last served, because a drive that was left out of a new store still has the
// old one's label. It outranks the map's store, unless that has an only copy. Call it after Place and Pin.
func (t *Target) Prefer(last v1alpha1.ID, discarded bool) {
	switch {
	case t.Store == "":
		t.LastStore, t.Discarded = last, discarded
	case t.Replaceable:
		t.Store, t.Discarded = last, discarded
	}
}
