package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/nvme"
)

var (
	errUnserved   = errors.New("no gateway serves it. `kubectl get storagenodes` shows their state")
	errNoOtherWay = errors.New("there is no other way to its gateway")
)

// connect leaves a volume connected through its present attachment alone, and returns its device.
func (s *Service) connect(ctx context.Context, volume *v1alpha1.Volume, attachment *v1alpha1.Attachment, paths []v1alpha1.Path) (nvme.Device, error) {
	s.released.Delete(volume.Name)
	// A forced detach leaves the old attachment's paths. The kernel would refuse the new namespace
	// beside them, because it has the same UUID.
	stale := slices.DeleteFunc(s.controllersOf(volume.Name), func(c nvme.Controller) bool { return c.Subsystem == attachment.NQN })
	if err := s.disconnect(stale); err != nil {
		return nvme.Device{}, err
	}

	var failures []error
	for _, path := range missingPaths(paths, s.controllersOf(volume.Name)) {
		if err := s.addPath(ctx, attachment, path); err != nil {
			logr.FromContextOrDiscard(ctx).Info("A path is left for later", "reason", err.Error())
			failures = append(failures, err)
		}
	}

	rescanned := false
	for deadline := time.Now().Add(s.Patience); ; time.Sleep(s.pollInterval()) {
		controllers, devices := s.controllersOf(volume.Name), s.devicesOf(volume.Name)
		serving := slices.IndexFunc(controllers, isServing)
		found := slices.IndexFunc(devices, func(d nvme.Device) bool { return d.Subsystem == attachment.NQN && d.UUID == volume.Spec.UUID })
		var lack error
		switch {
		case serving >= 0 && found < 0 && controllers[serving].Fault != "":
			lack = errors.New(controllers[serving].Fault)
		case serving < 0 || found < 0:
			lack = errors.Join(append([]error{errUnserved}, failures...)...)
			if len(controllers) == 0 || len(failures) > 0 && time.Until(deadline) < s.Patience*9/10 {
				// The others have had time to take over, and only a new call tries the one that failed again.
				return nvme.Device{}, lack
			}
		case devices[found].Size < volume.Spec.SizeBytes:
			lack = fmt.Errorf("the kernel sees %d of its %d bytes", devices[found].Size, volume.Spec.SizeBytes)
			if !rescanned {
				rescanned = s.Initiator.Rescan(controllers[serving]) == nil
			}
		default:
			if _, lack = os.Stat(devices[found].Path); lack == nil {
				return devices[found], nil
			}
		}
		if time.Now().After(deadline) {
			return nvme.Device{}, lack
		}
	}
}

// whileServed lets work take as long as it needs while a gateway serves. With none, its I/O would hang
// for ever and keep the volume's lock, so in the end the paths are cut. That fails the queued writes,
// as a power cut would.
func (s *Service) whileServed(ctx context.Context, volume string, work func() error) (cut bool, err error) {
	ended := make(chan error, 1)
	go func() { ended <- work() }()
	for served := time.Now(); ; {
		select {
		case err := <-ended:
			return cut, err
		case <-time.After(s.pollInterval()):
		}
		if controllers := s.controllersOf(volume); slices.ContainsFunc(controllers, isServing) {
			served = time.Now()
		} else if len(controllers) > 0 && time.Since(served) > s.Patience {
			cut = true
			logr.FromContextOrDiscard(ctx).Info("No gateway serves the volume, so writes that were not synced are dropped", "failure", s.release(volume))
		}
	}
}

func isServing(controller nvme.Controller) bool { return controller.Serving }

// missingPaths are those that are exported and have no controller. The kernel reconnects the others.
//
// A connect to a dead node holds up all others on this one until TCP gives up, so a gateway that is
// down is left for later, unless no other is to be had.
func missingPaths(paths []v1alpha1.Path, controllers []nvme.Controller) []v1alpha1.Path {
	choosy := slices.ContainsFunc(paths, func(path v1alpha1.Path) bool { return path.Exported && !path.Down })
	return slices.DeleteFunc(slices.Clone(paths), func(path v1alpha1.Path) bool {
		return !path.Exported || path.Down && choosy || slices.ContainsFunc(controllers, func(c nvme.Controller) bool { return isOf(c, path) })
	})
}

func isOf(controller nvme.Controller, path v1alpha1.Path) bool {
	return (controller.Address == path.Address || controller.Address == path.FallbackAddress) && controller.Port == int(path.Port)
}

// addPath connects in the first way that works: by RDMA and then TCP, in the path's subnet and then the other.
// It leaves out the ways of the controllers that are given.
func (s *Service) addPath(ctx context.Context, attachment *v1alpha1.Attachment, path v1alpha1.Path, lost ...nvme.Controller) error {
	key, errKey := s.keyFor(ctx, attachment)
	host, err := s.hostFor(attachment)
	if err = errors.Join(errKey, err); err != nil {
		return fmt.Errorf("cannot connect to node %q: %w", path.Node, err)
	}
	failure := errNoOtherWay
	hasRDMA := []bool{path.RDMA, path.FallbackRDMA}
	for i, address := range []string{path.Address, path.FallbackAddress} {
		for _, rdma := range []bool{true, false} {
			if address == "" || rdma && !hasRDMA[i] || slices.ContainsFunc(lost, func(c nvme.Controller) bool { return c.Address == address && c.RDMA == rdma }) {
				continue
			}
			if err = s.Initiator.Connect(nvme.Target{
				Subsystem: attachment.NQN, Host: host, Address: address, Port: int(path.Port), Key: key,
				TLS: attachment.TLS, RDMA: rdma, HasFallback: path.FallbackAddress != "",
			}); err == nil {
				return nil
			}
			failure = fmt.Errorf("cannot connect to node %q at %s, port %d: %w", path.Node, address, path.Port, err)
			logr.FromContextOrDiscard(ctx).Info("One way to a gateway failed", "rdma", rdma, "reason", failure.Error())
		}
	}
	return failure
}

// release removes all of a volume's paths.
func (s *Service) release(volume string) error {
	s.released.Store(volume, true)
	return s.disconnect(s.controllersOf(volume))
}

func (s *Service) isReleased(subsystem string) bool {
	volume, _ := nqn.Volume(subsystem)
	_, released := s.released.Load(volume)
	return released
}

func (s *Service) disconnect(controllers []nvme.Controller) error {
	var failures []error
	for _, controller := range controllers {
		failures = append(failures, s.Initiator.Disconnect(controller))
	}
	return errors.Join(failures...)
}
