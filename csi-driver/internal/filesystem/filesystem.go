// Package filesystem probes, makes, checks and grows the filesystems on volumes.
package filesystem

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
)

// Type is a filesystem's name, as mount and blkid spell it.
type Type string

// The supported filesystems.
const (
	Ext4    Type = "ext4"
	XFS     Type = "xfs"
	Default      = Ext4
)

// Supported says whether Orlop makes and mounts this filesystem.
func (t Type) Supported() bool { return t == Ext4 || t == XFS }

// Sizes gives the least and the most bytes that the filesystem is made on.
func (t Type) Sizes() (least, most int64) {
	if t == XFS {
		return 300 << 20, 1 << 50
	}
	// A smaller ext4 has no room for a journal. A larger one pins gigabytes of the node's memory.
	return 16 << 20, 256 << 40
}

// MountOptions are added to the user's.
func (t Type) MountOptions() []string {
	if t == XFS {
		// A copy of a volume has its original's UUID, and may be mounted beside it.
		return []string{"nouuid"}
	}
	return nil
}

// Repair fixes what is safe to fix unattended. XFS does all of that when it is mounted.
func (t Type) Repair(ctx context.Context, device string) error {
	if t != Ext4 {
		return nil
	}
	const corrected, reboot = 1, 2
	_, err := run(ctx, "e2fsck", "-p", device)
	if err != nil && exitCode(err)&^(corrected|reboot) != 0 {
		return fmt.Errorf("%w. If errors remain, run `e2fsck %s` in this node's orlop-csi-node pod", err, device)
	}
	return nil
}

// Grow makes a mounted filesystem fill its device.
func (t Type) Grow(ctx context.Context, device, mountPoint string) (err error) {
	if t == XFS {
		_, err = run(ctx, "xfs_growfs", "-d", mountPoint)
	} else {
		_, err = run(ctx, "resize2fs", device)
	}
	return err
}

// Trim discards a mounted filesystem's free blocks.
func Trim(ctx context.Context, mountPoint string) error {
	_, err := run(ctx, "fstrim", mountPoint)
	return err
}

func run(ctx context.Context, program string, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(output))
	}
	return string(output), nil
}

// exitCode is -1 for a program that did not start or was killed.
func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}
