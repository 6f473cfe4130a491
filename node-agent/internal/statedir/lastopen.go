package statedir

import "orlop.io/orlop/api/v1alpha1"

// LastOpen is what the agent needs to repeat its last Open without the API. It names no device,
// because names change at a reboot: devices are found again by their labels.
type LastOpen struct {
	ClusterID string      `json:"id"`
	Key       string      `json:"key"`
	Store     v1alpha1.ID `json:"store,omitempty"`
	Files     []string    `json:"files,omitempty"`
	// The files that have left the store, and may still hold volumes' data for a wipe to remove.
	FormerFiles []string `json:"formerFiles,omitempty"`
	// By id, the version of each map that the store last held. A restored etcd has older ones.
	Maps map[uint32]uint64 `json:"maps,omitempty"`
	// The engine was told to discard the store, so any other store on the drives is the one that replaced it.
	Discarded bool `json:"discarded,omitempty"`
	// The UID of the StorageCluster that last adopted the store.
	Adopter string `json:"adopter,omitempty"`
	// The UID of the StorageCluster whose Secret last had the key. Another one may have come by an adoption.
	ClusterUID string `json:"clusterUID,omitempty"`
	// The keys that were replaced, oldest first, for a user to put back if that was a mistake.
	FormerKeys []string `json:"formerKeys,omitempty"`
	// The API has since named another cluster, so this store is not opened without it.
	Superseded bool `json:"superseded,omitempty"`
	// The volumes and snapshots whose only copy is in this store. A restored etcd may not know of them.
	Pinned []v1alpha1.ID `json:"pinned,omitempty"`
}

// LoadLastOpen returns the zero value on a node that has never had a store.
func LoadLastOpen(dir string) (last LastOpen, err error) {
	err = Load(dir, OpenFile, &last)
	return last, err
}

// Save writes the folder's OpenFile.
func (l LastOpen) Save(dir string) error { return Save(dir, OpenFile, l) }
