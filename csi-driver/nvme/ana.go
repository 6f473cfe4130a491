package nvme

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// How long a round waits for gateways to answer. A later answer counts in the next.
const anaPatience = 100 * time.Millisecond

// verdict says that a path was ANA-accessible.
type verdict struct {
	subsystem string
	at        time.Time
}

// servedAt is when a path last said that it serves, or zero if it has since said otherwise.
func (i *Initiator) servedAt(controller Controller) time.Time {
	if last, known := i.maps.verdicts.Load(controller.Name); known && !controller.Lost && last.(verdict).subsystem == controller.Subsystem {
		return last.(verdict).at
	}
	return time.Time{}
}

// askANA asks each live path whether it serves. Without native multipath the kernel does not.
func (i *Initiator) askANA(paths []path) {
	read := i.maps.readANA
	if read == nil {
		read = i.readANA
	}
	answers := make(chan struct{}, len(paths))
	for _, p := range paths {
		go func() {
			_, _, _ = i.maps.questions.Do(p.Name, func() (any, error) {
				if serves, _ := read(filepath.Join(i.Dev, p.Name)); serves {
					i.maps.verdicts.Store(p.Name, verdict{p.Subsystem, time.Now()})
				} else {
					i.maps.verdicts.Delete(p.Name)
				}
				return nil, nil
			})
			answers <- struct{}{}
		}()
	}
	late := time.After(anaPatience)
	for range paths {
		select {
		case <-answers:
		case <-late:
			return
		}
	}
}

// adminCommand is struct nvme_passthru_cmd of linux/nvme_ioctl.h.
type adminCommand struct {
	opcode     uint8
	_          [3]uint8
	namespace  uint32
	_          [2]uint64
	data       uint64
	_          uint32
	dataLength uint32
	dword10    uint32
	_          [5]uint32
	timeoutMS  uint32
	_          uint32
}

// readANA reads the state of the one ANA group that a gateway has. It fails at once unless the controller is live.
//
// A command that times out resets the controller, as a keep-alive does, so it gets as long. With the
// usual minute, Linux 6.1 would not finish the reset of a frozen gateway's path before that had passed.
func (i *Initiator) readANA(controller string) (serves bool, err error) {
	const (
		adminIoctl              = 0xc0484e41
		getLogPage, anaLog      = 0x02, 0x0c
		allNamespaces           = 0xffffffff
		stateAt, length         = 32, 48
		optimized, nonOptimized = 1, 2
	)
	file, err := os.Open(controller)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	log := new([length]byte)
	var pinner runtime.Pinner
	pinner.Pin(log)
	defer pinner.Unpin()
	// The log is pinned, so its address holds until the kernel has filled it. The command has the kernel's layout.
	command := adminCommand{
		opcode: getLogPage, namespace: allNamespaces, dword10: anaLog | (length/4-1)<<16,
		data: uint64(uintptr(unsafe.Pointer(log))), dataLength: length, timeoutMS: uint32(i.KeepAliveSeconds) * 1000,
	}
	switch status, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), adminIoctl, uintptr(unsafe.Pointer(&command))); {
	case errno != 0:
		return false, errno
	case status != 0:
		return false, fmt.Errorf("NVMe status %#x", status)
	}
	state := log[stateAt] & 0xf
	return state == optimized || state == nonOptimized, nil
}
