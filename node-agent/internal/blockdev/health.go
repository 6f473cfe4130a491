package blockdev

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	// Linux's NVME_IOCTL_ADMIN_CMD.
	adminIoctl = 0xc0484e41
	getLogPage = 0x02
	smartLog   = 0x02
	logBytes   = 512
)

// adminCommand is Linux's nvme_passthru_cmd.
type adminCommand struct {
	opcode, flags            uint8
	_                        uint16
	namespace                uint32
	_                        [2]uint32
	metadata, data           uint64
	metadataBytes, dataBytes uint32
	dword10                  uint32
	_                        [5]uint32
	timeoutMs, result        uint32
}

// ReadHealth is nil for a drive that is not NVMe, or that the kernel does not have. It blocks for as long as the drive does.
func (d *Drive) ReadHealth() (*v1alpha1.DriveHealth, error) {
	if d.Transport != v1alpha1.TransportNVMe || d.Barred != nil || d.LocalPath == "" {
		return nil, nil
	}
	file, err := os.Open(d.LocalPath)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	page := new([logBytes]byte)
	var pinner runtime.Pinner
	pinner.Pin(page)
	defer pinner.Unpin()
	command := adminCommand{
		opcode: getLogPage, namespace: math.MaxUint32, data: uint64(uintptr(unsafe.Pointer(page))), dataBytes: logBytes,
		// The top bit of the low half leaves the drive's event for the kernel.
		dword10: (logBytes/4-1)<<16 | 1<<15 | smartLog,
	}
	// This is sound because the page is pinned, and the kernel is done with it and the command when the call returns.
	status, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), adminIoctl, uintptr(unsafe.Pointer(&command)))
	if errno != 0 {
		return nil, errno
	} else if status != 0 {
		return nil, fmt.Errorf("NVMe status %#x", status)
	}
	return ParseHealth(page[:]), nil
}

// ParseHealth is nil for anything but a whole SMART log.
func ParseHealth(page []byte) *v1alpha1.DriveHealth {
	if len(page) != logBytes {
		return nil
	}
	const kelvinAtZero = 273
	return &v1alpha1.DriveHealth{
		CriticalWarning: int32(page[0]), TemperatureCelsius: int32(binary.LittleEndian.Uint16(page[1:])) - kelvinAtZero,
		WearPercent: int32(page[5]), MediaErrors: int64(min(binary.LittleEndian.Uint64(page[160:]), math.MaxInt64)),
	}
}

// Ailment says how a drive is failing by its own account, and is empty otherwise. Heat passes, so that is none.
func Ailment(health *v1alpha1.DriveHealth) string {
	var ailments []string
	for bit, words := range []string{0: "it has few spare blocks left", 2: "its reliability is degraded", 3: "it has become read-only", 4: "its protection against power loss has failed"} {
		if health != nil && health.CriticalWarning>>bit&1 == 1 && words != "" {
			ailments = append(ailments, words)
		}
	}
	return strings.Join(ailments, ", and ")
}
