package hardware

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/pci"
	"orlop.io/orlop/node-agent/internal/statedir"
)

const (
	pollInterval = 100 * time.Millisecond
	// How long the kernel gets to show a drive again. One that is missing after that may be given up.
	returnTimeout = time.Minute
	// How long an engine may take to hand over and exit, once its pod is deleted.
	engineExitTimeout = 10 * time.Second
)

// Binder lends devices to the engine through vfio-pci. It is safe for concurrent use.
//
// A drive can be examined only under the kernel's driver. So it is taken just before the engine opens or adds it,
// and given back as soon as the engine does not use it. The state folder lists what was taken, and nothing else is touched.
type Binder struct {
	cfg config.Config
	bus pci.Bus

	mutex sync.Mutex
	// By the engine's path for a drive, or by a card's address.
	taken map[string]binding
}

type binding struct {
	Address string `json:"address"`
	// The drive as it was under the kernel's driver. Nil for a card.
	Drive *blockdev.Drive `json:"drive,omitempty"`
}

// NewBinder reads what was taken before. After an error the Binder still works, without that list.
func NewBinder(cfg config.Config) (*Binder, error) {
	b := &Binder{cfg: cfg, bus: pci.Bus(cfg.DeviceRoot), taken: map[string]binding{}}
	return b, statedir.Load(cfg.StateDir, statedir.BindingsFile, &b.taken)
}

// TakeDrives binds to vfio-pci those of the drives that the plan gives to SPDK's driver.
// With an error, it returns the path of the drive that failed.
func (b *Binder) TakeDrives(plan *claim.Plan, specs ...*enginepb.DriveSpec) (failed string, err error) {
	for _, spec := range specs {
		if f := plan.Finding(spec.GetPath()); f.VFIOPath != "" && f.InUse() {
			return f.VFIOPath, fmt.Errorf("%s is in use", f.Path)
		}
	}
	for _, spec := range specs {
		if f := plan.Finding(spec.GetPath()); f.VFIOPath != "" {
			if err := b.take(f.VFIOPath, binding{Address: VFIOAddress(f.VFIOPath), Drive: new(f.Drive)}); err != nil {
				return f.VFIOPath, fmt.Errorf("%s cannot be bound to vfio-pci: %w", f.Path, err)
			}
		}
	}
	return "", nil
}

func (b *Binder) take(name string, one binding) error {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	// A card that another program has is left alone, because giving it back would block until that program ends.
	if _, ours := b.taken[name]; !ours && one.Drive == nil && b.bus.IsTaken(one.Address) {
		return errors.New("another program has bound it to vfio-pci")
	}
	b.taken[name] = one
	if err := statedir.Save(b.cfg.StateDir, statedir.BindingsFile, b.taken); err != nil {
		return err
	}
	return b.bus.Take(one.Address)
}

// ReleaseUnused gives back to the kernel what the engine does not use, and returns the drives that
// the engine still has. A nil status releases everything.
func (b *Binder) ReleaseUnused(ctx context.Context, status *enginepb.Status) (lent []blockdev.Drive, err error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	isUsed := func(name string) bool {
		if b.taken[name].Drive == nil { // An engine keeps a card until its process ends.
			return status.GetState() != enginepb.State_STATE_CLOSED
		}
		return claim.ServedLabel(status, b.cfg.Node, name) != nil
	}
	names := slices.Sorted(maps.Keys(b.taken))
	for _, name := range names {
		one := b.taken[name]
		isShared := slices.ContainsFunc(names, func(other string) bool { return b.taken[other].Address == one.Address && isUsed(other) })
		if isShared && b.bus.IsTaken(one.Address) {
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
		err = statedir.Save(b.cfg.StateDir, statedir.BindingsFile, b.taken)
	}
	return lent, err
}

func (b *Binder) giveBack(ctx context.Context, one binding) error {
	if b.bus.IsTaken(one.Address) {
		if err := b.bus.GiveBack(one.Address); err != nil && b.bus.Has(one.Address) {
			return err
		}
	}
	// A timeout is no error: the survey then finds the drive missing.
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, returnTimeout, true, func(context.Context) (bool, error) {
		found, err := blockdev.Scan(b.cfg.DeviceRoot)
		return one.Drive == nil || !b.bus.Has(one.Address) || slices.ContainsFunc(found, func(d blockdev.Drive) bool {
			return d.Identity == one.Drive.Identity || d.PCI == one.Address
		}), err
	})
	return ctx.Err()
}

// ReleaseAll is for a node on which no agent runs. It refuses if a device is open, because
// unbinding would take the drive away from a running engine.
func (b *Binder) ReleaseAll(ctx context.Context) error {
	for _, one := range b.taken {
		if b.bus.IsOpen(one.Address) {
			return fmt.Errorf("the device at %s is in use. Wait until the node's orlop-node-agent pod has ended, or delete that DaemonSet", one.Address)
		}
	}
	_, err := b.ReleaseUnused(ctx, nil)
	return err
}

// ReleaseIfEngineEnds is for an agent that is stopping. It gives everything back if the engine
// ends too, as it does when their pod is deleted.
func (b *Binder) ReleaseIfEngineEnds(engine *engineclient.Client) error {
	if len(b.taken) == 0 {
		return nil
	}
	ctx := context.Background()
	hasEnded := func(context.Context) (bool, error) {
		_, err := engine.WithTimeout().Status(ctx)
		return err != nil && !errors.Is(err, context.DeadlineExceeded), nil
	}
	if wait.PollUntilContextTimeout(ctx, pollInterval, engineExitTimeout, true, hasEnded) != nil {
		return nil
	}
	_, err := b.ReleaseUnused(ctx, nil)
	return err
}
