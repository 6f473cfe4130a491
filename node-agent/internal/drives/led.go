package drives

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// led is an enclosure's for a SCSI drive. For an NVMe drive it is that of PCIe's enclosure management, or else its slot's attention light.
func (s sysfs) led(root string) string {
	// The only error of Glob is a malformed pattern.
	files, _ := filepath.Glob(filepath.Join(string(s), "device/enclosure_device:*/locate"))
	if address := s.pciAddress(); address != "" {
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
	if len(files) == 0 {
		return ""
	}
	return files[0]
}

// Light turns the LED of the drive's slot on or off.
func (d *Drive) Light(on bool) error {
	if d.led == "" {
		return errors.New("the kernel knows of no LED for its slot")
	}
	return cause(os.WriteFile(d.led, []byte(map[bool]string{false: "0", true: "1"}[on]), 0o600))
}
