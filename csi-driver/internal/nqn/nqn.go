// Package nqn makes the NVMe qualified names of hosts and of attachments.
package nqn

import (
	"fmt"
	"strings"

	"github.com/google/uuid"
)

const (
	hostPrefix      = "nqn.2026-12.io.orlop:host:"
	subsystemPrefix = "nqn.2026-12.io.orlop:volume:"
	// NVMe's limit, in bytes.
	maxLength = 223
)

// Host is a node's NQN. It comes from the node's name, because what is read from an image or a
// cloned disk would be the same on every node.
func Host(node string) string {
	name := hostPrefix + node
	if len(name) <= maxLength {
		return name
	}
	suffix := ":" + HostID(name)
	return name[:maxLength-len(suffix)] + suffix
}

// HostID is the host identifier that goes with an NQN. Linux insists that they pair one to one.
func HostID(hostNQN string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte(hostNQN)).String()
}

// Subsystem is an attachment's NQN. It holds the epoch, so that the writes which a fenced host
// still has queued cannot land when the volume is attached to that host again.
func Subsystem(volume, id string, epoch int64) string {
	return fmt.Sprintf("%s%s:%s:%d", subsystemPrefix, volume, id, epoch)
}

// Volume names the volume behind a subsystem. It is false for a subsystem that is not Orlop's.
func Volume(subsystem string) (string, bool) {
	rest, ours := strings.CutPrefix(subsystem, subsystemPrefix)
	if !ours {
		return "", false
	}
	volume, _, ok := strings.Cut(rest, ":")
	return volume, ok
}
