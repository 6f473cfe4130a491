package agent

import (
	"fmt"
	"slices"
	"strings"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/pci"
)

// route decides which drives go to SPDK's driver. One that the engine has from the kernel stays there.
func (k *keeper) route(findings []claim.Finding, target *claim.Target, status *enginepb.Status) {
	isServed := func(f *claim.Finding) bool { return servedLabel(status, k.Node, f.LocalPath) != nil }
	k.binder.route(findings, func(f *claim.Finding) bool {
		isSelected := slices.ContainsFunc(slices.Concat(target.Selection.Cache, target.Selection.Capacity), f.Matches)
		return !isServed(f) && (f.Label.GetCluster() == target.ClusterID || isSelected && f.Reason == v1alpha1.ReasonBlank)
	}, k.salvager.isBad)
	for i := range findings {
		if f := &findings[i]; f.VFIOPath != "" && isServed(f) {
			f.VFIOPath, f.NotVFIO = "", "the engine opened it before it could be taken. Delete the node's orlop-node-agent pod"
		}
	}
}

// vfioAddress is that of the device to take for a path of the engine's, or empty for a drive of the kernel's.
func vfioAddress(path string) string {
	kind, name, _ := strings.Cut(path, ":")
	if address, _, _ := strings.Cut(name, "/"); kind == "vfio" || kind == "vmd" {
		return address
	}
	return ""
}

// route gives each NVMe drive that the kernel has its VFIOPath, or the reason why it has none.
func (b *binder) route(findings []claim.Finding, isWanted func(*claim.Finding) bool, isRefused func(path string) bool) {
	device := func(f *claim.Finding) (kind, address string) {
		if pci.IsBehindVMD(f.PCI) {
			return "vmd", b.bus().VMD(f.PCI)
		}
		return "vfio", f.PCI
	}
	for i := range findings {
		f := &findings[i]
		if !b.VFIO || f.PCI == "" || f.VFIOPath != "" {
			continue
		}
		kind, address := device(f)
		path := fmt.Sprintf("%s:%s/%s", kind, address, f.Serial)
		sharer := slices.IndexFunc(findings, func(other claim.Finding) bool {
			_, theirs := device(&other)
			return other.Identity != f.Identity && theirs == address && (other.PCI == f.PCI || other.Type != v1alpha1.DriveDisk || !isWanted(&other))
		})
		switch err := b.bus().Check(address); {
		case f.Type != v1alpha1.DriveDisk:
			f.NotVFIO = "it is a partition. Select whole drives"
		case kind == "vmd" && !b.VMD:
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
	// A VMD goes with all its drives, or not at all.
	for i := range findings {
		if f := &findings[i]; f.NotVFIO != "" && pci.IsBehindVMD(f.PCI) {
			for j := range findings {
				if other := &findings[j]; vfioAddress(other.VFIOPath) == b.bus().VMD(f.PCI) {
					other.VFIOPath, other.NotVFIO = "", f.Path+" is behind the same VMD, and cannot be taken"
				}
			}
		}
	}
}
