package node

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"orlop.io/orlop/csi-driver/internal/mounts"
	"orlop.io/orlop/csi-driver/nvme"
)

// kernel models the initiator and the mount table for one volume, whose device is a file. The lab's
// suites run the real ones.
type kernel struct {
	sync.Mutex
	// device is what the next subsystem shows, and grown is its size after a rescan.
	device nvme.Device
	grown  int64
	lacks  error
	// keyless is a kernel without DH-HMAC-CHAP.
	keyless bool
	// down holds the addresses that refuse connections. Only the first gateway serves.
	down map[string]bool
	// dirty makes a sync wait until flushed is closed, or until the last path has gone.
	dirty   bool
	flushed chan struct{}
	// scansLate leaves new controllers without their namespace.
	scansLate bool
	// shutDown says that the mounted filesystem has, until its last mount goes. Full fails new mounts.
	shutDown, full bool
	// duringMount runs at the start of each mount.
	duringMount func()
	// duringConnect runs at the start of the next connect.
	duringConnect func()

	protected   bool
	made        int
	controllers []nvme.Controller
	devices     []nvme.Device
	table       map[string]mounts.Mount
	options     map[string][]string
}

const servingAddress = "127.0.0.1"

func (k *kernel) Prepare(context.Context) error { return k.lacks }

func (k *kernel) CanAuthenticate() bool { return !k.keyless }

func (k *kernel) Connect(target nvme.Target) error {
	if during := k.duringConnect; during != nil {
		k.duringConnect = nil
		during()
	}
	k.Lock()
	defer k.Unlock()
	if k.down[target.Address] || target.RDMA && k.down["rdma"] {
		return syscall.ECONNREFUSED
	}
	k.made++
	k.controllers = append(k.controllers, nvme.Controller{
		Name: fmt.Sprint("nvme", k.made), Subsystem: target.Subsystem, Address: target.Address, Port: target.Port,
		Key: target.Key, RDMA: target.RDMA, Serving: target.Address == servingAddress && !k.scansLate, HasNamespace: !k.scansLate,
	})
	// Linux ignores a namespace whose UUID another subsystem has.
	if target.Address == servingAddress && len(k.devices) == 0 {
		device := k.device
		device.Subsystem, device.Number = target.Subsystem, fmt.Sprint("259:", k.made)
		k.devices = append(k.devices, device)
	}
	return nil
}

func (k *kernel) Disconnect(controller nvme.Controller) error {
	k.Lock()
	defer k.Unlock()
	k.controllers = slices.DeleteFunc(k.controllers, func(c nvme.Controller) bool { return c.Name == controller.Name })
	k.devices = slices.DeleteFunc(k.devices, func(d nvme.Device) bool {
		return !slices.ContainsFunc(k.controllers, func(c nvme.Controller) bool { return c.Subsystem == d.Subsystem && c.HasNamespace })
	})
	if k.dirty && len(k.devices) == 0 {
		k.dirty = false
		close(k.flushed)
	}
	return nil
}

func (k *kernel) Rekey(controller nvme.Controller, key string) error {
	k.controllers[slices.Index(k.controllers, controller)].Key = key
	return nil
}

func (k *kernel) Rescan(nvme.Controller) error {
	k.Lock()
	defer k.Unlock()
	k.devices[0].Size = k.grown
	return nil
}

func (k *kernel) Protect(nvme.Device) error {
	k.protected = true
	return nil
}

func (k *kernel) Elsewhere(device, path string) (string, error) {
	k.Lock()
	defer k.Unlock()
	for other, mount := range k.table {
		if other != path && mount.Device == device {
			return other, nil
		}
	}
	return "", nil
}

func (k *kernel) Writable(device string) (string, error) {
	paths, _ := k.Everywhere(device)
	if len(paths) == 0 {
		return "", nil
	}
	return paths[0], nil
}

func (k *kernel) Everywhere(device string) (paths []string, err error) {
	k.Lock()
	defer k.Unlock()
	for path, mount := range k.table {
		if mount.Device == device {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

func (k *kernel) ShutDown(string, string) bool {
	k.Lock()
	defer k.Unlock()
	return k.shutDown
}

func (k *kernel) Controllers() []nvme.Controller {
	k.Lock()
	defer k.Unlock()
	return slices.Clone(k.controllers)
}

func (k *kernel) Devices() []nvme.Device {
	k.Lock()
	defer k.Unlock()
	return slices.Clone(k.devices)
}

func (k *kernel) loseGateways() {
	k.Lock()
	defer k.Unlock()
	for i := range k.controllers {
		k.controllers[i].Serving = false
	}
}

func (k *kernel) At(path string) (*mounts.Mount, error) {
	k.Lock()
	defer k.Unlock()
	if mount, ok := k.table[path]; ok {
		return &mount, nil
	}
	return nil, nil
}

func (k *kernel) Mount(source, path, fsType string, options []string) error {
	if k.duringMount != nil {
		k.duringMount()
	}
	k.Lock()
	defer k.Unlock()
	if _, taken := k.table[path]; taken {
		return syscall.EBUSY
	}
	mount, bound := k.table[source]
	if !bound {
		if len(k.devices) == 0 {
			return syscall.EIO
		}
		if k.full {
			return syscall.ENOSPC
		}
		mount = mounts.Mount{Device: k.devices[0].Number, Type: fsType}
	}
	mount.ReadOnly = slices.Contains(options, "ro")
	k.table[path], k.options[path] = mount, options
	return nil
}

func (k *kernel) MakeReadOnly(path string) error {
	k.Lock()
	defer k.Unlock()
	mount := k.table[path]
	mount.ReadOnly = true
	k.table[path] = mount
	return nil
}

func (k *kernel) Unmount(path string) error {
	k.Lock()
	defer k.Unlock()
	delete(k.table, path)
	k.shutDown = k.shutDown && len(k.table) > 0
	return nil
}

func (k *kernel) Sync(string) error {
	k.Lock()
	dirty := k.dirty
	k.Unlock()
	if dirty {
		<-k.flushed
	}
	if len(k.Devices()) == 0 {
		return syscall.EIO
	}
	return nil
}
