// Package nvme drives the kernel's NVMe-oF initiator through /dev/nvme-fabrics and sysfs.
package nvme

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const keyAttribute = "dhchap_secret"

// Initiator is this node's NVMe host. It needs no state: the kernel has it all.
type Initiator struct {
	// Sys, Dev and Proc are where sysfs, the node's /dev and procfs are mounted.
	Sys, Dev, Proc string
	// KeepAliveSeconds is how long a gateway may be silent before its path is reset.
	KeepAliveSeconds int

	authCode struct {
		sync.Once
		found bool
	}
	maps       mapState
	handshakes sync.Once
	// By subsystem, the key from which its PSK was last made.
	pskKeys sync.Map
}

// Controller is one path to a subsystem.
type Controller struct {
	Name      string
	Subsystem string
	Address   string
	Port      int
	RDMA      bool
	// Lost says that it is not connected, or not yet.
	Lost bool
	// HasNamespace says that it keeps the device alive. The kernel finds that some time after the first connect.
	HasNamespace bool
	// Key is empty for a path that has none.
	Key string
	// Serving says that the path is connected, and is not ANA-inaccessible.
	Serving bool
	// Size is in bytes, as of the path's last scan. It is zero without native multipath.
	Size int64
	// Fault says why device-mapper cannot give its subsystem a device. It is usually empty.
	Fault string
}

// Device is a namespace's multipath block device: the kernel's own, or a device-mapper map.
type Device struct {
	Subsystem string
	UUID      string
	Path      string
	// Number is "major:minor".
	Number string
	// Size is in bytes.
	Size int64
}

// Controllers lists the paths to all subsystems.
func (i *Initiator) Controllers() []Controller {
	var controllers []Controller
	for _, dir := range glob(i.Sys, "class/nvme/nvme*") {
		controller := Controller{Name: filepath.Base(dir), Subsystem: attribute(dir, "subsysnqn")}
		for field := range strings.SplitSeq(attribute(dir, "address"), ",") {
			switch key, value, _ := strings.Cut(field, "="); key {
			case "traddr":
				controller.Address = value
			case "trsvcid":
				controller.Port, _ = strconv.Atoi(value)
			}
		}
		if key := attribute(dir, keyAttribute); key != "none" {
			controller.Key = key
		}
		controller.RDMA, controller.Lost = attribute(dir, "transport") == "rdma", attribute(dir, "state") != "live"
		namespaces := glob(dir, "nvme*c*n*")
		controller.HasNamespace = len(namespaces) > 0
		controller.Serving = !controller.Lost && slices.ContainsFunc(namespaces, func(path string) bool {
			// Without ANA there is no such attribute, and every path serves.
			return slices.Contains([]string{"optimized", "non-optimized", ""}, attribute(path, "ana_state"))
		})
		if len(namespaces) > 0 {
			controller.Size = sizeOf(namespaces[0])
		}
		if len(namespaces) == 0 && ownDevice(dir) != "" {
			controller.HasNamespace, controller.Serving = true, !i.servedAt(controller).IsZero()
			controller.Fault = i.mapFault(controller.Subsystem)
		}
		controllers = append(controllers, controller)
	}
	return controllers
}

// Devices lists the namespaces of all subsystems. It needs no udev.
func (i *Initiator) Devices() []Device {
	devices := i.mappedDevices()
	for _, dir := range glob(i.Sys, "class/nvme-subsystem/nvme-subsys*/nvme*n*") {
		devices = append(devices, i.describe(attribute(filepath.Dir(dir), "subsysnqn"), dir))
	}
	return devices
}

// describe takes a block device's folder.
func (i *Initiator) describe(subsystem, dir string) Device {
	return Device{
		Subsystem: subsystem,
		UUID:      attribute(dir, "uuid"),
		Path:      filepath.Join(i.Dev, filepath.Base(dir)),
		Number:    attribute(dir, "dev"),
		Size:      sizeOf(dir),
	}
}

func sizeOf(dir string) int64 {
	sectors, _ := strconv.ParseInt(attribute(dir, "size"), 10, 64)
	return sectors * 512
}

// Rescan has the kernel read the namespace's size again.
func (i *Initiator) Rescan(controller Controller) error {
	return i.order(controller, "rescan_controller", 1)
}

// Rekey has a path prove a new key, now if it is connected and at each reconnect.
func (i *Initiator) Rekey(controller Controller, key string) error {
	if err := i.renewPSK(controller.Subsystem, key); err != nil {
		return err
	}
	return i.order(controller, keyAttribute, key)
}

// hideSecrets is needed because many kernels let any user, in any pod, read them. Without a key, the host's NQN is the secret.
func (i *Initiator) hideSecrets(subsystem string) error {
	for _, dir := range glob(i.Sys, "class/nvme/nvme*") {
		if attribute(dir, "subsysnqn") != subsystem {
			continue
		}
		for _, name := range []string{keyAttribute, "hostnqn"} {
			if err := os.Chmod(filepath.Join(dir, name), 0o600); err != nil && !os.IsNotExist(err) {
				return err
			}
		}
	}
	return nil
}

// Protect makes a device read-only until it goes. A read-only bind of its node would still take writes.
func (*Initiator) Protect(device Device) error {
	file, err := os.Open(device.Path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return unix.IoctlSetPointerInt(int(file.Fd()), unix.BLKROSET, 1)
}

// Disconnect removes a path. When the last one goes, the I/O that waits for it fails.
func (i *Initiator) Disconnect(controller Controller) error {
	defer i.dropPSK(controller.Subsystem)
	if err := i.order(controller, "delete_controller", 1); err != nil {
		return err
	}
	return i.retireIfPathless(controller.Subsystem)
}

// GiveUpAfter has the kernel remove a path once it has failed to reconnect for about that long.
// It is for a node that is shutting down.
func (i *Initiator) GiveUpAfter(controller Controller, seconds int) error {
	return errors.Join(i.order(controller, "ctrl_loss_tmo", seconds), i.limitQueueing(controller.Subsystem, seconds))
}

func (i *Initiator) order(controller Controller, name string, value any) error {
	dir := filepath.Join(i.Sys, "class/nvme", controller.Name)
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if os.IsNotExist(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// Names are reused. The open file stays with its controller, so this check cannot go stale.
	if attribute(dir, "subsysnqn") != controller.Subsystem {
		return nil
	}
	_, err = fmt.Fprint(file, value)
	return err
}

// attribute is empty for an object that has just gone, as any in sysfs may.
func attribute(dir, name string) string {
	value, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(value))
}

func glob(dir, pattern string) []string {
	// The only error is a malformed pattern.
	matches, _ := filepath.Glob(filepath.Join(dir, pattern))
	return matches
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}
