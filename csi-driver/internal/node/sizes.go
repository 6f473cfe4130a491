package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/nvme"
)

// sighting is how a subsystem has looked since some time.
type sighting struct {
	controllers []nvme.Controller
	size        int64
	since       time.Time
	rescanned   bool
}

// tendSizes keeps each serving path usable until ctx ends.
//
// With native multipath, Linux gives a device the size of the path that it scanned last, even a standby
// that lags. It then uses no path of another size until that very path is rescanned. Sysfs does not show
// this, and the sizes may agree again by now, so any change is a reason to rescan. Doing so all the time
// would not be free: a scan pauses the path's I/O.
func (s *Service) tendSizes(ctx context.Context) {
	var seen map[string]sighting
	for looks := time.Tick(s.Patience / 30); ; {
		select {
		case <-ctx.Done():
			return
		case <-looks:
			seen = s.rescanChanged(ctx, seen)
		}
	}
}

func (s *Service) rescanChanged(ctx context.Context, before map[string]sighting) map[string]sighting {
	sizes := map[string]int64{}
	for _, device := range s.Initiator.Devices() {
		sizes[device.Subsystem] = device.Size
	}
	seen := map[string]sighting{}
	for subsystem, controllers := range s.subsystems() {
		name, ours := nqn.Volume(subsystem)
		serving := largestServing(controllers)
		// A device-mapper map follows its paths' sizes by itself.
		if !ours || len(serving) == 0 || serving[0].Size == 0 {
			continue
		}
		last := before[subsystem]
		if last.size != sizes[subsystem] || !slices.Equal(last.controllers, controllers) {
			last = sighting{controllers: controllers, size: sizes[subsystem], since: time.Now()}
		}
		// Of two that claim to serve, one may be frozen. A command that waits for it could delay its reset.
		settled := len(serving) == 1 || time.Since(last.since) > s.Patience/4
		if settled && (!last.rescanned || last.size != serving[0].Size) {
			err := s.rescan(serving)
			if last.rescanned = err == nil; err != nil {
				logr.FromContextOrDiscard(ctx).Error(err, "Cannot rescan the serving path", "volume", name)
			}
		}
		seen[subsystem] = last
	}
	return seen
}

// largestServing are the paths that may be rescanned. Any other may lag, and would shrink the device.
func largestServing(controllers []nvme.Controller) []nvme.Controller {
	var size int64
	for _, controller := range controllers {
		if controller.Serving {
			size = max(size, controller.Size)
		}
	}
	return slices.DeleteFunc(slices.Clone(controllers), func(c nvme.Controller) bool { return !c.Serving || c.Size < size })
}

func (s *Service) rescan(controllers []nvme.Controller) error {
	var failures []error
	for _, controller := range controllers {
		failures = append(failures, s.Initiator.Rescan(controller))
	}
	return errors.Join(failures...)
}
