package nvmehost

import (
	"errors"
	"fmt"
)

var (
	// ErrDisconnected means that the connection ended. A command that gets it may or may not have run.
	ErrDisconnected = errors.New("nvme: disconnected")
	// ErrTimeout means that a command outlived Options.Timeout, which ends the connection.
	ErrTimeout = errors.New("nvme: no answer in time")
	// ErrNoPath means that a Multipath gave a command up. It may or may not have run.
	ErrNoPath = errors.New("nvme: no path served the command")
)

// Status is a failed command's status: its code type in the high byte, and its code in the low.
type Status uint16

// The statuses that tests tell apart.
const (
	InvalidOpcode            Status = 0x001
	InvalidField             Status = 0x002
	InternalError            Status = 0x006
	AbortedByQueueDeletion   Status = 0x008
	InvalidNamespace         Status = 0x00b
	LBAOutOfRange            Status = 0x080
	CapacityExceeded         Status = 0x081
	ConnectInvalidParameters Status = 0x182
	ConnectInvalidHost       Status = 0x184
	UnrecoveredReadError     Status = 0x281
	InternalPathError        Status = 0x300
	PathLost                 Status = 0x301
	PathInaccessible         Status = 0x302
	PathInTransition         Status = 0x303
)

var statusNames = map[Status]string{
	InvalidOpcode:            "invalid opcode",
	InvalidField:             "invalid field",
	InternalError:            "internal error",
	AbortedByQueueDeletion:   "aborted by queue deletion",
	InvalidNamespace:         "invalid namespace",
	LBAOutOfRange:            "LBA out of range",
	CapacityExceeded:         "capacity exceeded",
	ConnectInvalidParameters: "invalid connect parameters",
	ConnectInvalidHost:       "host not allowed",
	UnrecoveredReadError:     "unrecovered read error",
	InternalPathError:        "internal path error",
	PathLost:                 "path lost",
	PathInaccessible:         "path inaccessible",
	PathInTransition:         "path in transition",
}

func (s Status) Error() string {
	if name, ok := statusNames[s]; ok {
		return fmt.Sprintf("nvme: %s (status %#03x)", name, uint16(s))
	}
	return fmt.Sprintf("nvme: status %#03x", uint16(s))
}

// Retryable reports whether a multipath host would try again, instead of showing err to the application.
func Retryable(err error) bool {
	var status Status
	if errors.As(err, &status) {
		return status>>8 == InternalPathError>>8 || status == AbortedByQueueDeletion
	}
	return errors.Is(err, ErrDisconnected)
}
