package blockdev

import (
	"golang.org/x/sys/unix"

	"orlop.io/orlop/api/v1alpha1"
)

// With less room than this, a store that is opened would stop again at once.
const leastFreeBytes = 16 << 20

// LacksSpace is true for a file whose filesystem is full, or nearly. A quota or a thin pool may not show here.
func (d *Drive) LacksSpace() bool {
	var stat unix.Statfs_t
	return d.Type == v1alpha1.DriveFile && unix.Statfs(d.LocalPath, &stat) == nil &&
		stat.Blocks > 0 && stat.Bavail*uint64(stat.Frsize) < leastFreeBytes
}
