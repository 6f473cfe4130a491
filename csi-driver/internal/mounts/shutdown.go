package mounts

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// No file has this attribute.
const probeAttribute = "trusted.orlop.probe"

// ShutDown says whether the filesystem that was mounted for writing at path has since stopped taking
// writes for good. Device is its device's path.
func (*Table) ShutDown(path, device string) bool {
	// XFS and ext4 both fail this after a shutdown, and neither writes for it.
	if _, err := unix.Getxattr(path, probeAttribute, nil); errors.Is(err, unix.EIO) {
		return true
	}
	// How ext4 shows an aborted journal differs between kernels, but all refuse to start a transaction.
	// Trying that costs a write, so it waits for a recorded error.
	count, err := os.ReadFile(filepath.Join("/sys/fs/ext4", filepath.Base(device), "errors_count"))
	if err != nil || strings.TrimSpace(string(count)) == "0" {
		return false
	}
	err = unix.Removexattr(path, probeAttribute)
	return errors.Is(err, unix.EROFS) || errors.Is(err, unix.EIO)
}
