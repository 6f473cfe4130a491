package node

import (
	"context"
	"hash/fnv"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"orlop.io/orlop/csi-driver/internal/filesystem"
	"orlop.io/orlop/csi-driver/internal/nqn"
)

// TrimEvery gives the free blocks of each mounted filesystem back to the pool, until ctx ends.
func (s *Service) TrimEvery(ctx context.Context, interval time.Duration) {
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-time.After(min(interval/4, time.Minute)):
			for _, device := range s.Initiator.Devices() {
				if volume, ours := nqn.Volume(device.Subsystem); ours && isDue(volume, interval, last, now) {
					if err := s.trim(ctx, volume, device.Number); err != nil {
						logr.FromContextOrDiscard(ctx).Error(err, "The filesystem was not trimmed", "volume", volume)
					}
				}
			}
			last = now
		}
	}
}

// isDue gives each volume its own time in the interval, by the clock alone. So the volumes take turns,
// and one whose pod or plugin restarts often is still trimmed.
func isDue(volume string, interval time.Duration, after, until time.Time) bool {
	hash := fnv.New64a()
	hash.Write([]byte(volume))
	// Names differ in few letters, so the bits are mixed.
	offset := time.Duration(hash.Sum64() * 0x9e3779b97f4a7c15 >> 1 % uint64(interval))
	return !after.Add(offset).Truncate(interval).Equal(until.Add(offset).Truncate(interval))
}

// trim takes no lock, so that it turns no call away.
func (s *Service) trim(ctx context.Context, volume, device string) error {
	path, err := s.Mounts.Writable(device)
	if path == "" || !slices.ContainsFunc(s.controllersOf(volume), isServing) {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.trims.Store(volume, cancel)
	defer s.trims.Delete(volume)
	return filesystem.Trim(ctx, path)
}

// stopTrim is for an unmount, which a running trim would keep busy.
func (s *Service) stopTrim(volume string) {
	if cancel, running := s.trims.Load(volume); running {
		cancel.(context.CancelFunc)()
	}
}
