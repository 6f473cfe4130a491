package hardware

import (
	"fmt"
	"slices"
	"strings"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/pci"
)

// VFIOAddress is the PCI address in one of the engine's drive paths, such as "vfio:0000:01:00.0/serial".
// It is empty for a drive under the kernel's driver.
func VFIOAddress(path string) string {
	kind, name, _ := strings.Cut(path, ":")
	if address, _, _ := strings.Cut(name, "/"); kind == "vfio" || kind == "vmd" {
		return address
	}
	return ""
}

// AssignVFIO gives each NVMe drive that the kernel has its VFIOPath, or the reason why it has none. It binds nothing.
// isWanted tells the drives that the store is to have, and isRefused those on which SPDK's driver has failed.
func AssignVFIO(cfg config.Config, findings []claim.Finding, isWanted func(*claim.Finding) bool, isRefused func(path string) bool) {
	bus := pci.Bus(cfg.DeviceRoot)
	device := func(f *claim.Finding) (kind, address string) {
		if pci.IsBehindVMD(f.PCI) {
			return "vmd", bus.VMD(f.PCI)
		}
		return "vfio", f.PCI
	}
	for i := range findings {
		f := &findings[i]
		if !cfg.VFIO || f.PCI == "" || f.VFIOPath != "" {
			continue
		}
		kind, address := device(f)
		path := fmt.Sprintf("%s:%s/%s", kind, address, f.Serial)
		sharer := slices.IndexFunc(findings, func(other claim.Finding) bool {
			_, theirs := device(&other)
			return other.Identity != f.Identity && theirs == address && (other.PCI == f.PCI || other.Type != v1alpha1.DriveDisk || !isWanted(&other))
		})
		switch err := bus.Check(address); {
		case f.Type != v1alpha1.DriveDisk:
			f.NotVFIO = "it is a partition. Select whole drives"
		case kind == "vmd" && !cfg.VMD:
			f.NotVFIO = "it is behind an Intel VMD. Set spec.vmd, or turn VMD off in the firmware"
		case sharer >= 0:
			f.NotVFIO = fmt.Sprintf("%s would be taken with it", findings[sharer].Path)
		case err != nil:
			f.NotVFIO = err.Error()
		case isRefused(path):
			f.NotVFIO = "SPDK's driver could not use it. Read the logs of the node's orlop-node-agent pod, and delete that to try again"
		default:
			f.VFIOPath = path
		}
	}
	// Binding a VMD takes every drive behind it, so one that must stay keeps them all.
	for i := range findings {
		if f := &findings[i]; f.NotVFIO != "" && pci.IsBehindVMD(f.PCI) {
			for j := range findings {
				if other := &findings[j]; VFIOAddress(other.VFIOPath) == bus.VMD(f.PCI) {
					other.VFIOPath, other.NotVFIO = "", f.Path+" is behind the same VMD, and cannot be taken"
				}
			}
		}
	}
}
