package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/drives"
	"orlop.io/orlop/node-agent/internal/pci"
)

const (
	bindingsFile = "vfio.json"
	// How long the kernel gets to show a drive again. One that is missing after that may be given up.
	returnPatience = time.Minute
)

// binder lends devices to the engine through vfio-pci.
//
// A drive is examined only under the kernel's driver. So it is taken just before the engine opens or adds it,
// and given back as soon as the engine does not use it. The state folder lists what was taken, and nothing else is touched.
type binder struct {
	sync.Mutex
	*Options
	// By the engine's path for a drive, or by a card's address.
	taken map[string]binding
}

type binding struct {
	Address string `json:"address"`
	// As it was found. Nil for a card.
	Drive *drives.Drive `json:"drive,omitempty"`
}

func newBinder(o *Options) (*binder, error) {
	b := &binder{Options: o, taken: map[string]binding{}}
	return b, loadState(o.StateDir, bindingsFile, &b.taken)
}

func (b *binder) bus() pci.Bus { return pci.Bus(b.DeviceRoot) }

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
			f.NotVFIO = "SPDK's driver could not use it. Read the engine's log, and delete the node's orlop-node-agent pod to try again"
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

// takeDrives takes those of the plan's drives that the engine is to open under SPDK's driver. It names one that fails.
func (b *binder) takeDrives(plan *claim.Plan, specs ...*enginepb.DriveSpec) (failed string, err error) {
	for _, spec := range specs {
		if f := plan.Finding(spec.GetPath()); f.VFIOPath != "" && f.InUse() {
			return f.VFIOPath, fmt.Errorf("%s is in use", f.Path)
		}
	}
	for _, spec := range specs {
		if f := plan.Finding(spec.GetPath()); f.VFIOPath != "" {
			if err := b.take(f.VFIOPath, binding{Address: vfioAddress(f.VFIOPath), Drive: new(f.Drive)}); err != nil {
				return f.VFIOPath, fmt.Errorf("%s cannot be bound to vfio-pci: %w", f.Path, err)
			}
		}
	}
	return "", nil
}

func (b *binder) take(name string, one binding) error {
	b.Lock()
	defer b.Unlock()
	b.taken[name] = one
	if err := saveState(b.StateDir, bindingsFile, b.taken); err != nil {
		return err
	}
	return b.bus().Take(one.Address)
}

// settle gives back what the engine does not use, and returns the drives that it has. With no status, that is nothing.
func (b *binder) settle(ctx context.Context, status *enginepb.Status) (lent []drives.Drive, err error) {
	b.Lock()
	defer b.Unlock()
	isUsed := func(name string) bool {
		if b.taken[name].Drive == nil { // An engine keeps a card until its process ends.
			return status.GetState() != enginepb.State_STATE_CLOSED
		}
		return servedLabel(status, b.Node, name) != nil
	}
	names := slices.Sorted(maps.Keys(b.taken))
	for _, name := range names {
		one := b.taken[name]
		isShared := slices.ContainsFunc(names, func(other string) bool { return b.taken[other].Address == one.Address && isUsed(other) })
		if isShared && b.bus().IsTaken(one.Address) {
			if one.Drive != nil && isUsed(name) {
				drive := *one.Drive
				drive.FormerPath, drive.Path, drive.LocalPath = drive.Path, drive.VFIOPath, ""
				lent = append(lent, drive)
			}
			continue
		}
		if err := b.giveBack(ctx, one); err != nil {
			return nil, fmt.Errorf("giving %s back to the kernel: %w", one.Address, err)
		}
		delete(b.taken, name)
	}
	if len(b.taken) < len(names) {
		err = saveState(b.StateDir, bindingsFile, b.taken)
	}
	return lent, err
}

func (b *binder) giveBack(ctx context.Context, one binding) error {
	if b.bus().IsTaken(one.Address) {
		if err := b.bus().GiveBack(one.Address); err != nil && b.bus().Has(one.Address) {
			return err
		}
	}
	// A timeout is no error: the survey then finds the drive missing.
	_ = wait.PollUntilContextTimeout(ctx, startingInterval, returnPatience, true, func(context.Context) (bool, error) {
		found, err := drives.Scan(b.DeviceRoot)
		return one.Drive == nil || !b.bus().Has(one.Address) || slices.ContainsFunc(found, func(d drives.Drive) bool {
			return d.Identity == one.Drive.Identity || d.PCI == one.Address
		}), err
	})
	return ctx.Err()
}

// releaseIdle is for where no agent runs. Unbinding would tear a drive from an engine that has it.
func (b *binder) releaseIdle(ctx context.Context) error {
	for _, one := range b.taken {
		if b.bus().IsOpen(one.Address) {
			return fmt.Errorf("the device at %s is in use. Wait until the node's orlop-node-agent pod has ended, or delete that DaemonSet", one.Address)
		}
	}
	_, err := b.settle(ctx, nil)
	return err
}

// releaseAtEnd gives all back if the engine ends with the agent, as when their pod is deleted.
func (a *agent) releaseAtEnd() error {
	const handOver = 10 * time.Second
	if len(a.binder.taken) == 0 {
		return nil
	}
	if wait.PollUntilContextTimeout(context.Background(), startingInterval, handOver, true, func(context.Context) (bool, error) {
		_, err := a.status(context.Background())
		return err != nil && !errors.Is(err, context.DeadlineExceeded), nil
	}) != nil {
		return nil
	}
	_, err := a.binder.settle(context.Background(), nil)
	return err
}
