// Package sysfs prepares the pod's mount of /sys.
package sysfs

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// MakeWritable remounts a read-only sysfs, as kind's nodes have. Paths are removed by writing to it.
// The node's own mount stays read-only, because that is also a flag of each mount.
func MakeWritable(path string) error {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	if err == nil && stat.Type == unix.SYSFS_MAGIC && stat.Flags&unix.ST_RDONLY != 0 {
		err = unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
	if err != nil {
		return fmt.Errorf("cannot make %s writable, so volumes cannot be disconnected: %w. Mount it read-write on the node", path, err)
	}
	return nil
}
