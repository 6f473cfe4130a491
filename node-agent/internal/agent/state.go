package agent

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"orlop.io/orlop/api/v1alpha1"
)

const stateFile = "open.json"

// lastOpen is what the agent needs to repeat its last Open without the API. It names no device,
// because names change at a reboot: devices are found again by their labels.
type lastOpen struct {
	ClusterID string      `json:"id"`
	Key       string      `json:"key"`
	Store     v1alpha1.ID `json:"store,omitempty"`
	Files     []string    `json:"files,omitempty"`
	// The files that have left the store, and may still hold volumes' data for a wipe to remove.
	FormerFiles []string `json:"formerFiles,omitempty"`
	// By id, the version of each map that the store last held. A restored etcd has older ones.
	Maps map[uint32]uint64 `json:"maps,omitempty"`
	// The engine was told to discard the store, so any other store on the drives is its successor.
	Discarded bool `json:"discarded,omitempty"`
	// The UID of the StorageCluster that last adopted the store.
	Adopter string `json:"adopter,omitempty"`
	// The API has since named another cluster, so this store is not opened without it.
	Superseded bool `json:"superseded,omitempty"`
	// The volumes and snapshots that this store alone has, of which a restored etcd may not know.
	Pinned []v1alpha1.ID `json:"pinned,omitempty"`
}

func loadLastOpen(dir string) (last lastOpen, err error) {
	err = loadState(dir, stateFile, &last)
	return last, err
}

func (l lastOpen) save(dir string) error { return saveState(dir, stateFile, l) }

// loadState leaves the value alone if there is no such file.
func loadState(dir, name string, into any) error {
	content, err := os.ReadFile(filepath.Join(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return json.Unmarshal(content, into)
}

// saveState replaces the file whole, so that a power cut leaves the old state or the new.
func saveState(dir, name string, state any) error {
	content, err := json.Marshal(state)
	if err != nil {
		return err
	}
	if err = os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(dir, name)
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err = os.Rename(file.Name(), path); err != nil {
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
