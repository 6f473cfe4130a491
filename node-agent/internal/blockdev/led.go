package blockdev

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"orlop.io/orlop/api/v1alpha1"
)

// LED is the file that sets a slot's light. It outlasts the drive.
type LED string

// LED is an enclosure's for a SCSI drive. For an NVMe drive it is that of PCIe's enclosure management, or else its slot's attention light.
func (d *Drive) LED(root string) (LED, error) {
	// The only error of Glob is a malformed pattern. A partition's disk is the folder above it.
	device := filepath.Join(root, "sys/class/block", filepath.Base(d.Path))
	if real, err := filepath.EvalSymlinks(device); err == nil && d.Type == v1alpha1.DrivePartition {
		device = filepath.Dir(real)
	}
	files, _ := filepath.Glob(filepath.Join(device, "device/enclosure_device:*/locate"))
	if address := d.PCI; address != "" {
		device, _ := filepath.EvalSymlinks(filepath.Join(root, "sys/bus/pci/devices", address))
		for _, owner := range []string{address, filepath.Base(filepath.Dir(device))} {
			lights, _ := filepath.Glob(filepath.Join(root, "sys/class/leds", owner+":enclosure:locate", "brightness"))
			files = append(files, lights...)
		}
		slots, _ := filepath.Glob(filepath.Join(root, "sys/bus/pci/slots/*/attention"))
		for _, attention := range slots {
			if strings.HasPrefix(address, sysfs(filepath.Dir(attention)).text("address")+".") {
				files = append(files, attention)
			}
		}
	}
	if len(files) == 0 || d.Type == v1alpha1.DriveFile {
		return "", errors.New("the kernel knows of no LED for its slot")
	}
	return LED(files[0]), nil
}

// Set turns it on or off.
func (l LED) Set(on bool) error {
	return cause(os.WriteFile(string(l), []byte(map[bool]string{false: "0", true: "1"}[on]), 0o600))
}
