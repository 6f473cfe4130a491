package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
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
	Drive *blockdev.Drive `json:"drive,omitempty"`
}

func newBinder(o *Options) (*binder, error) {
	b := &binder{Options: o, taken: map[string]binding{}}
	return b, loadState(o.StateDir, bindingsFile, &b.taken)
}

func (b *binder) bus() pci.Bus { return pci.Bus(b.DeviceRoot) }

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
	// Giving it back would wait for that program for ever.
	if _, ours := b.taken[name]; !ours && one.Drive == nil && b.bus().IsTaken(one.Address) {
		return errors.New("another program has bound it to vfio-pci")
	}
	b.taken[name] = one
	if err := saveState(b.StateDir, bindingsFile, b.taken); err != nil {
		return err
	}
	return b.bus().Take(one.Address)
}

// settle gives back what the engine does not use, and returns the drives that it has. With no status, that is nothing.
func (b *binder) settle(ctx context.Context, status *enginepb.Status) (lent []blockdev.Drive, err error) {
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
		found, err := blockdev.Scan(b.DeviceRoot)
		return one.Drive == nil || !b.bus().Has(one.Address) || slices.ContainsFunc(found, func(d blockdev.Drive) bool {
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
