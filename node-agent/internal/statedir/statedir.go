// Package statedir keeps the files that let an agent start while the Kubernetes API is down.
package statedir

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// The files in the state folder. Each has one writer.
const (
	// OpenFile holds a LastOpen.
	OpenFile = "open.json"
	// CredentialsFile holds the engine's host key and peer certificate.
	CredentialsFile = "credentials.json"
	// ServingFile holds the certificate and token for queries and metrics.
	ServingFile = "serving.json"
	// BindingsFile lists the devices that the agent has bound to vfio-pci.
	BindingsFile = "vfio.json"
)

// Load leaves the value alone if there is no such file.
func Load(dir, name string, into any) error {
	content, err := os.ReadFile(filepath.Join(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return json.Unmarshal(content, into)
}

// Save replaces the file whole, so that a power cut leaves the old state or the new.
func Save(dir, name string, state any) error {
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
