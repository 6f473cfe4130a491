// Package devmapper drives device-mapper devices that have one target. It uses the kernel's ioctls, because
// dmsetup would be run several times a second, and waits for a udev that the node may not have.
package devmapper

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Control is the path of the kernel's control node, such as /dev/mapper/control.
type Control string

// Table is what a device maps.
type Table struct {
	Target string
	// Size is in bytes. It is zero for a device that has no table yet.
	Size     int64
	ReadOnly bool
	// Text is the target's parameters for Load, and its status from Status.
	Text string
}

// Create makes a device with no table.
func (c Control) Create(name string) error {
	_, _, err := c.call("create", unix.DM_DEV_CREATE, name, unix.DmIoctl{}, nil)
	return err
}

// Status does no I/O on the device. Its error is fs.ErrNotExist if there is none.
func (c Control) Status(name string) (Table, error) {
	header, data, err := c.call("read", unix.DM_TABLE_STATUS, name, unix.DmIoctl{Flags: unix.DM_NOFLUSH_FLAG}, nil)
	if err != nil || header.Target_count == 0 {
		return Table{}, err
	}
	var spec unix.DmTargetSpec
	length, err := binary.Decode(data, binary.NativeEndian, &spec)
	return Table{
		Target: unix.ByteSliceToString(spec.Target_type[:]), Size: int64(spec.Length) * 512,
		ReadOnly: header.Flags&unix.DM_READONLY_FLAG != 0, Text: unix.ByteSliceToString(data[length:]),
	}, err
}

// Load opens the devices of the table that the next Resume puts into use.
func (c Control) Load(name string, table Table) error {
	header, spec := unix.DmIoctl{Target_count: 1}, unix.DmTargetSpec{Length: uint64(table.Size / 512)}
	if table.ReadOnly {
		header.Flags = unix.DM_READONLY_FLAG
	}
	copy(spec.Target_type[:], table.Target)
	_, _, err := c.call("load a table into", unix.DM_TABLE_LOAD, name, header, spec, table.Text)
	return err
}

// Clear drops a table that was loaded and not resumed.
func (c Control) Clear(name string) error {
	_, _, err := c.call("clear", unix.DM_TABLE_CLEAR, name, unix.DmIoctl{}, nil)
	return err
}

// Resume swaps the tables. It is one call, so a process that is killed leaves no device suspended.
// Queued I/O stays queued, and the filesystem is not synced, which would wait for a path.
func (c Control) Resume(name string) error {
	_, _, err := c.call("resume", unix.DM_DEV_SUSPEND, name, unix.DmIoctl{Flags: unix.DM_NOFLUSH_FLAG | unix.DM_SKIP_LOCKFS_FLAG}, nil)
	return err
}

// Message gives the target an order.
func (c Control) Message(name, message string) error {
	_, _, err := c.call("send "+message+" to", unix.DM_TARGET_MSG, name, unix.DmIoctl{}, unix.DmTargetMsg{}, message)
	return err
}

// Rename keeps the device's number.
func (c Control) Rename(name, to string) error {
	_, _, err := c.call("rename", unix.DM_DEV_RENAME, name, unix.DmIoctl{}, nil, to)
	return err
}

// Remove removes a device now, or when it is last closed.
func (c Control) Remove(name string) error {
	_, _, err := c.call("remove", unix.DM_DEV_REMOVE, name, unix.DmIoctl{Flags: unix.DM_DEFERRED_REMOVE}, nil)
	return err
}

// call sends the header, then a struct if there is one, and then the text, if any, as a C string.
func (c Control) call(verb string, request uintptr, name string, header unix.DmIoctl, body any, text ...string) (unix.DmIoctl, []byte, error) {
	// Enough for the status of the most paths that an attachment can have.
	const size = 8192
	fail := func(err error) (unix.DmIoctl, []byte, error) {
		return header, nil, fmt.Errorf("device-mapper cannot %s %s: %w", verb, name, err)
	}
	header.Version, header.Data_start, header.Data_size = [3]uint32{unix.DM_VERSION_MAJOR}, unix.SizeofDmIoctl, size
	copy(header.Name[:unix.DM_NAME_LEN-1], name)
	buffer, err := binary.Append(make([]byte, 0, size), binary.NativeEndian, header)
	if err == nil && body != nil {
		buffer, err = binary.Append(buffer, binary.NativeEndian, body)
	}
	if err != nil {
		return fail(err)
	}
	for _, part := range text {
		buffer = append(buffer, part...)
	}
	if len(buffer) >= size {
		return fail(unix.E2BIG)
	}
	buffer = buffer[:size]

	control, err := os.OpenFile(string(c), os.O_RDWR, 0)
	if err != nil {
		return fail(err)
	}
	defer func() { _ = control.Close() }()
	// The kernel touches only Data_size bytes, which the buffer has, and only during the call.
	switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), request, uintptr(unsafe.Pointer(&buffer[0]))); {
	case errors.Is(errno, unix.ENXIO) && request != unix.DM_TABLE_LOAD:
		return fail(fs.ErrNotExist)
	case errno != 0:
		return fail(errno)
	}
	if _, err = binary.Decode(buffer, binary.NativeEndian, &header); err != nil {
		return fail(err)
	}
	return header, buffer[header.Data_start:], nil
}
