package drives

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
	"orlop.io/orlop/node-agent/internal/statedir"
)

// Wipe zeroes the drives of one cluster, and then forgets that cluster. It touches none if one of them is in use.
func Wipe(ctx context.Context, cluster string, cfg config.Config) (wiped []string, err error) {
	last, err := statedir.LoadLastOpen(cfg.StateDir)
	if err != nil {
		return nil, err
	}
	var found, own []blockdev.Drive
	if cfg.DeviceRoot != "" {
		if binder, err := hardware.NewBinder(cfg); err != nil {
			return nil, err
		} else if err = binder.ReleaseAll(ctx); err != nil {
			return nil, err
		}
		if found, err = blockdev.Scan(cfg.DeviceRoot); err != nil {
			return nil, err
		}
	}
	// left names each drive that may still hold the cluster's data.
	var left error
	for _, path := range slices.Concat(last.Files, last.FormerFiles) {
		if file := blockdev.File(cfg.HostRoot, path, 0); file.Barred == nil {
			found = append(found, file)
		} else if last.ClusterID == cluster && !isEmptyFile(file.LocalPath) {
			left = errors.Join(left, fmt.Errorf(
				"%s was not wiped, because the drive file is not there. Mount its filesystem, or put an empty file in its place if it is gone for good, and run this again", file.Path))
		}
	}
	var unreadable error
	wasHere := last.ClusterID == cluster
	for _, drive := range found {
		// Other barred devices are a second path to a drive, or of a kind that no store uses.
		if cluster == "" || drive.Barred != nil && !drive.IsReadOnly() {
			continue
		}
		if id, err := drive.ReadCluster(); err != nil {
			unreadable = errors.Join(unreadable, fmt.Errorf("%s was not wiped, because its label cannot be read: %w. Repair or remove the drive, and run this again", drive.Path, err))
			continue
		} else if id != cluster {
			continue
		}
		wasHere = true
		switch reuse, err := drive.Reuse(ctx); {
		case err != nil:
			return nil, fmt.Errorf("%s cannot be checked for other data: %w", drive.Path, err)
		case reuse.IsCertain:
		case drive.IsReadOnly():
			left = errors.Join(left, fmt.Errorf("%s was not wiped, because it is read-only. Make it writable, or remove and destroy it, and run this again", drive.Path))
		case reuse.What != "":
			left = errors.Join(left, fmt.Errorf(
				"%s was not wiped, because it holds %s, which may be a volume's data or someone else's. If nothing else uses the drive, erase that (%s) and run this again",
				drive.Path, reuse.What, drive.EraseSignatures()))
		case drive.InUse():
			return nil, fmt.Errorf("%s is in use. Wait until the node's orlop-node-agent pod has ended, or delete that DaemonSet", drive.Path)
		default:
			own = append(own, drive)
		}
	}
	// On a node with no trace of the cluster, an unreadable disk is someone else's.
	if wasHere {
		left = errors.Join(left, unreadable)
	}
	wiped, err = wipeAll(ctx, own)
	// After a failure the state is kept, because the next try needs its list of files.
	if err = errors.Join(err, left); err == nil && cluster != "" && last.ClusterID == cluster {
		err = errors.Join(os.RemoveAll(filepath.Join(cfg.StateDir, statedir.CredentialsFile)), os.RemoveAll(filepath.Join(cfg.StateDir, statedir.ServingFile)), os.RemoveAll(filepath.Join(cfg.StateDir, statedir.OpenFile)))
	}
	return wiped, err
}

// isEmptyFile is how a user says that a file is gone for good. A missing one may only be unmounted.
func isEmptyFile(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == 0
}

// wipeAll wipes the drives in parallel, since one that has to be written whole takes hours.
func wipeAll(ctx context.Context, own []blockdev.Drive) (wiped []string, err error) {
	failures := make([]error, len(own))
	var running sync.WaitGroup
	for i := range own {
		running.Go(func() { failures[i] = own[i].Wipe(ctx) })
	}
	running.Wait()
	for i, drive := range own {
		if failures[i] == nil {
			wiped = append(wiped, drive.Path)
		} else {
			err = errors.Join(err, fmt.Errorf("%s is not wiped whole: %w. Check the drive, and run this again", drive.Path, failures[i]))
		}
	}
	return wiped, err
}
