// Package pci moves devices between the kernel's drivers and vfio-pci, and finds compression cards.
package pci

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const vfio = "vfio-pci"

// Bus is the folder that holds sys.
type Bus string

func (b Bus) path(elements ...string) string {
	return filepath.Join(string(b), "sys/bus/pci", filepath.Join(elements...))
}

// read is empty for a device that has gone.
func (b Bus) read(address, name string) string {
	content, _ := os.ReadFile(b.path("devices", address, name))
	return strings.TrimSpace(string(content))
}

// link is empty where there is none.
func (b Bus) link(address, name string) string {
	target, err := os.Readlink(b.path("devices", address, name))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

func (b Bus) write(value string, path ...string) error {
	return os.WriteFile(b.path(path...), []byte(value+"\n"), 0o200)
}

// IsBehindVMD goes by the domain, because Linux numbers those of VMDs from 0x10000.
func IsBehindVMD(address string) bool { return strings.Index(address, ":") > 4 }

// VMD is the one that a device is behind.
func (b Bus) VMD(address string) string {
	folder, _ := filepath.EvalSymlinks(b.path("devices", address))
	domain, _, _ := strings.Cut(address, ":")
	above, _, _ := strings.Cut(folder, "/pci"+domain+":")
	return filepath.Base(above)
}

// Check says, as the rest of a sentence, why a device cannot be taken. VFIO gives out only whole IOMMU groups.
func (b Bus) Check(address string) error {
	if _, err := os.Stat(b.path("drivers", vfio)); err != nil {
		return errors.New("the kernel has no vfio-pci driver. Install that module, and delete the node's orlop-node-agent pod")
	}
	members, _ := os.ReadDir(b.path("devices", address, "iommu_group/devices"))
	if len(members) == 0 {
		return errors.New("it has no IOMMU. Turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on")
	}
	for _, member := range members {
		other := member.Name()
		isBridge := strings.HasPrefix(b.read(other, "class"), "0x0604")
		if driver := b.link(other, "driver"); other != address && driver != "" && !isBridge && !IsBehindVMD(other) {
			return fmt.Errorf("it shares IOMMU group %s with %s, which the driver %s has. Move it to another slot, or turn on ACS in the firmware",
				b.link(address, "iommu_group"), other, driver)
		}
	}
	return nil
}

// Has is false for a device that has been pulled.
func (b Bus) Has(address string) bool { return b.read(address, "vendor") != "" }

// IsTaken is false again after a reboot, and for another device in the same slot.
func (b Bus) IsTaken(address string) bool { return b.read(address, "driver_override") == vfio }

// IsOpen says whether a program has a device that is taken. A group admits one at a time.
func (b Bus) IsOpen(address string) bool {
	file, err := os.Open(filepath.Join(string(b), "dev/vfio", b.link(address, "iommu_group")))
	if err == nil {
		_ = file.Close()
	}
	return errors.Is(err, syscall.EBUSY)
}

// Take gives a device to vfio-pci.
func (b Bus) Take(address string) error {
	if b.link(address, "driver") == vfio {
		return nil
	}
	if err := b.rebind(address, vfio); err != nil || b.link(address, "driver") == vfio {
		return err
	}
	return errors.New("vfio-pci has refused it")
}

// GiveBack blocks for as long as a program has the device open.
func (b Bus) GiveBack(address string) error { return b.rebind(address, "") }

func (b Bus) rebind(address, driver string) error {
	if b.link(address, "driver") != "" {
		// The mark goes on first and comes off last, so that a device without a driver is always known as taken.
		if err := errors.Join(b.write(vfio, "devices", address, "driver_override"), b.write(address, "devices", address, "driver/unbind")); err != nil {
			return err
		}
	}
	if err := b.write(driver, "devices", address, "driver_override"); err != nil {
		return err
	}
	return b.write(address, "drivers_probe")
}
