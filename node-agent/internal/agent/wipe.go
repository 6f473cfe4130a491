package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"orlop.io/orlop/node-agent/internal/drives"
)

// Wipe makes the drives of one cluster blank, and forgets that cluster. It touches none if one of them is in use.
func Wipe(ctx context.Context, cluster string, o Options) (wiped []string, err error) {
	last, err := loadLastOpen(o.StateDir)
	if err != nil {
		return nil, err
	}
	var found, own []drives.Drive
	if o.DeviceRoot != "" {
		if binder, err := newBinder(&o); err != nil {
			return nil, err
		} else if err = binder.releaseIdle(ctx); err != nil {
			return nil, err
		}
		if found, err = drives.Scan(o.DeviceRoot); err != nil {
			return nil, err
		}
	}
	for _, path := range last.Files {
		found = append(found, drives.File(o.HostRoot, path, 0))
	}
	for _, drive := range found {
		if drive.Barred != nil || cluster == "" || drive.Cluster() != cluster {
			continue
		}
		if reused, err := drive.IsReused(ctx); err != nil {
			return nil, fmt.Errorf("%s cannot be checked for other data: %w", drive.Path, err)
		} else if reused {
			continue
		}
		if own = append(own, drive); drive.InUse() {
			return nil, fmt.Errorf("%s is in use. Wait until the node's orlop-node-agent pod has ended, or delete that DaemonSet", drive.Path)
		}
	}
	for _, drive := range own {
		if err := drive.Wipe(); err != nil {
			return wiped, err
		}
		wiped = append(wiped, drive.Path)
	}
	if cluster != "" && last.ClusterID == cluster {
		err = errors.Join(os.RemoveAll(filepath.Join(o.StateDir, credentialsFile)), os.RemoveAll(filepath.Join(o.StateDir, stateFile)))
	}
	return wiped, err
}
