package node

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/internal/volumes"
	"orlop.io/orlop/csi-driver/nvme"
)

// TendPaths does, until ctx ends, what the kernel will not. It renews keys, and follows each attachment's paths as
// gateways come and go. And it removes those of a volume that was detached by force: they would
// reconnect for ever, and a pod that waits for its I/O cannot even be killed.
//
// It is one loop, so that two removals cannot each count on the other's path.
func (s *Service) TendPaths(ctx context.Context) {
	// On its own, so that a slow connect or API server cannot prolong a hang.
	var sizes sync.WaitGroup
	sizes.Go(func() { s.tendSizes(ctx) })
	defer sizes.Wait()
	s.watches.stops, s.watches.changed = map[string]context.CancelFunc{}, make(chan struct{}, 1)
	var abandoned map[string]time.Time
	var hostKey []byte
	var retry <-chan time.Time
	soon := s.Patience / 60
	for rounds, renewals, delay := time.Tick(s.Patience/2), time.Tick(2*soon), soon; ; {
		select {
		case <-ctx.Done():
			return
		case <-renewals:
			s.renewWatches(ctx)
			continue
		case <-rounds:
			hostKey = s.rekey(ctx, hostKey)
		case <-s.watches.changed:
			delay = soon
		case <-retry:
			delay *= 2
		}
		abandoned, retry = s.tend(ctx, abandoned), nil
		if delay < s.Patience/2 && !s.followsAll() {
			retry = time.After(delay)
		}
	}
}

func (s *Service) subsystems() map[string][]nvme.Controller {
	subsystems := map[string][]nvme.Controller{}
	for _, controller := range s.Initiator.Controllers() {
		subsystems[controller.Subsystem] = append(subsystems[controller.Subsystem], controller)
	}
	return subsystems
}

// attachmentOf is nil unless the volume is attached here through that subsystem.
func (s *Service) attachmentOf(volume *v1alpha1.Volume, subsystem string) (*v1alpha1.Attachment, []v1alpha1.Path) {
	if volume != nil {
		if attachment, state := volumes.Attachment(volume, s.Name); attachment != nil && attachment.NQN == subsystem {
			return attachment, state.Paths
		}
	}
	return nil, nil
}

// followsAll says whether each watched volume has the paths that it should, and no others.
func (s *Service) followsAll() bool {
	for subsystem, controllers := range s.subsystems() {
		name, _ := nqn.Volume(subsystem)
		attachment, paths := s.attachmentOf(s.watches.volume(name), subsystem)
		if attachment != nil && (len(missingPaths(paths, controllers)) > 0 ||
			slices.ContainsFunc(controllers, func(c nvme.Controller) bool { return pathOf(c, paths) < 0 })) {
			return false
		}
	}
	return true
}

func pathOf(controller nvme.Controller, paths []v1alpha1.Path) int {
	return slices.IndexFunc(paths, func(path v1alpha1.Path) bool { return isOf(controller, path) })
}

// tend makes one round. It takes and returns since when each subsystem has been both unserved and
// unknown to the API. Unknown alone is no reason to disconnect: etcd may have been restored.
//
// It takes no lock, since a call that holds one may be waiting for this very I/O to fail.
func (s *Service) tend(ctx context.Context, before map[string]time.Time) map[string]time.Time {
	abandoned := map[string]time.Time{}
	// A dead node holds up every connect on this one for seconds, so each is tried once a round.
	unreachable := map[string]bool{}
	for subsystem, controllers := range s.subsystems() {
		name, ours := nqn.Volume(subsystem)
		if !ours {
			continue
		}
		log := logr.FromContextOrDiscard(ctx).WithValues("volume", name)
		attachment, paths := s.attachmentOf(s.watches.volume(name), subsystem)
		if attachment == nil {
			// The watch may be broken, or behind.
			volume, err := volumes.Get(ctx, s.API, name)
			if err != nil && status.Code(err) != codes.NotFound {
				log.Error(err, "Cannot check the volume's paths")
				continue
			}
			attachment, paths = s.attachmentOf(volume, subsystem)
		}
		if attachment != nil {
			s.mend(logr.NewContext(ctx, log), attachment, paths, controllers, unreachable)
			continue
		}
		if slices.ContainsFunc(controllers, isServing) {
			continue
		}
		since, known := before[subsystem]
		if !known {
			since = time.Now()
		}
		abandoned[subsystem] = since
		if time.Since(since) >= s.Patience {
			log.Info("Disconnected, because the volume is no longer attached here", "failure", s.disconnect(controllers))
		}
	}
	return abandoned
}

// mend adds what an attachment lacks before it removes anything, because the device goes with its last path.
func (s *Service) mend(ctx context.Context, attachment *v1alpha1.Attachment, paths []v1alpha1.Path, controllers []nvme.Controller, unreachable map[string]bool) {
	log := logr.FromContextOrDiscard(ctx)
	add := func(path v1alpha1.Path, lost ...nvme.Controller) bool {
		if unreachable[path.Node] || s.isReleased(attachment.NQN) {
			return false
		}
		err := s.addPath(ctx, attachment, path, lost...)
		if err == nil && s.isReleased(attachment.NQN) {
			log.Info("Removed a path that was connected during an unstage", "failure", s.disconnect(s.subsystems()[attachment.NQN]))
			return false
		}
		if !errors.Is(err, errNoOtherWay) {
			unreachable[path.Node] = err != nil
			log.Info("Tried to add a missing path", "gateway", path.Node, "failure", err)
		}
		return err == nil
	}
	for _, path := range missingPaths(paths, controllers) {
		add(path)
	}
	serving := slices.ContainsFunc(controllers, isServing)
	for _, controller := range controllers {
		i := pathOf(controller, paths)
		switch {
		case !controller.Lost:
			// One that works is given up only for a listed one that works too. The list may be empty, or out of date.
			if i >= 0 || !slices.ContainsFunc(s.subsystems()[controller.Subsystem], func(c nvme.Controller) bool {
				return !c.Lost && c.HasNamespace && pathOf(c, paths) >= 0
			}) {
				continue
			}
		case i < 0 || slices.ContainsFunc(controllers, func(c nvme.Controller) bool { return !c.Lost && isOf(c, paths[i]) }):
		// One with no namespace may be a stage's first connect. While another path serves, this one waits for its own subnet or for RDMA.
		case !controller.HasNamespace || serving || paths[i].Down || !add(paths[i], controller):
			continue
		}
		if !s.deviceOutlasts(controller) {
			continue
		}
		log.Info("Removed a path that another has replaced", "address", controller.Address, "failure", s.Initiator.Disconnect(controller))
	}
}

// deviceOutlasts says whether another path holds the controller's device. It gives a new one a moment to find it.
func (s *Service) deviceOutlasts(controller nvme.Controller) bool {
	for deadline := time.Now().Add(s.Patience / 10); ; time.Sleep(s.pollInterval()) {
		others := slices.DeleteFunc(s.Initiator.Controllers(), func(c nvme.Controller) bool {
			return c.Subsystem != controller.Subsystem || c.Name == controller.Name || c.Lost && !c.HasNamespace
		})
		holds := slices.ContainsFunc(others, func(c nvme.Controller) bool { return c.HasNamespace })
		if holds || len(others) == 0 || time.Now().After(deadline) {
			return holds
		}
	}
}
