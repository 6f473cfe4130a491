// Package mounts reads and changes the node's mount table. It never asks a filesystem whether it is
// mounted: stat on a broken one fails with EIO, which says nothing.
package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"
)

// Mount is what is mounted at a path.
type Mount struct {
	// Device is the "major:minor" of the filesystem's device, or of the device that is bound there.
	Device string
	// Type is the filesystem's type. It is empty for a bound block device.
	Type     string
	ReadOnly bool
}

// Table is the mount table.
type Table struct {
	mounter mountutils.Interface
}

// New returns the table of this process's mount namespace.
func New() *Table {
	return &Table{mounter: mountutils.NewWithoutSystemd("")}
}

// At returns the topmost mount at path, or nil.
func (*Table) At(path string) (*Mount, error) {
	path, err := resolve(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	found, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) { return info.Mountpoint != path, false })
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return describe(found[len(found)-1]), nil
}

// resolve gives a path as the mount table has it.
func resolve(path string) (string, error) {
	parent, err := filepath.EvalSymlinks(filepath.Dir(filepath.Clean(path)))
	return filepath.Join(parent, filepath.Base(path)), err
}

func number(info *mountinfo.Info) string { return fmt.Sprintf("%d:%d", info.Major, info.Minor) }

func describe(info *mountinfo.Info) *Mount {
	mount := &Mount{
		Device:   number(info),
		Type:     info.FSType,
		ReadOnly: slices.Contains(strings.Split(info.Options, ","), "ro"),
	}
	var stat unix.Stat_t
	if info.Root != "/" && unix.Stat(info.Mountpoint, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		mount.Device, mount.Type = fmt.Sprintf("%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev)), ""
	}
	return mount
}

// Elsewhere is a path other than this one at which a device, or its filesystem, is mounted. It may be empty.
func (*Table) Elsewhere(device, path string) (string, error) {
	path, err := resolve(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	found, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) {
		// Only /dev is asked, since another pod's network filesystem may hang.
		matches := info.Mountpoint != path &&
			(number(info) == device || info.FSType == "devtmpfs" && describe(info).Device == device)
		return !matches, matches
	})
	if len(found) == 0 {
		return "", err
	}
	return found[0].Mountpoint, err
}

// Writable is where a device's filesystem was first mounted for writing, or empty. That is its staging
// path, which outlasts those of pods.
func (*Table) Writable(device string) (string, error) {
	found, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) {
		matches := number(info) == device && slices.Contains(strings.Split(info.Options, ","), "rw")
		return !matches, matches
	})
	if len(found) == 0 {
		return "", err
	}
	return found[0].Mountpoint, err
}

// Everywhere lists the paths at which a device's filesystem is mounted.
func (*Table) Everywhere(device string) (paths []string, err error) {
	found, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) { return number(info) != device, false })
	for _, info := range found {
		paths = append(paths, info.Mountpoint)
	}
	return paths, err
}

// Mount mounts a device, or binds a path when the options hold "bind".
func (t *Table) Mount(source, path, fsType string, options []string) error {
	return t.mounter.Mount(source, path, fsType, options)
}

// MakeReadOnly changes the bind at path, and no other mount of its filesystem.
func (*Table) MakeReadOnly(path string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	// A remount clears these unless they are given again. Statfs has them at the same bits.
	kept := uintptr(stat.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
	if err := unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|kept, ""); err != nil {
		return &fs.PathError{Op: "remount", Path: path, Err: err}
	}
	return nil
}

// Unmount removes every mount at path. It is content if there is none.
func (*Table) Unmount(path string) error {
	for {
		switch err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW); {
		case err == nil:
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
			return nil
		default:
			return &fs.PathError{Op: "unmount", Path: path, Err: err}
		}
	}
}

// Sync writes out the filesystem that is mounted at path.
func (*Table) Sync(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return unix.Syncfs(int(dir.Fd()))
}
