package node

import (
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/internal/volumes"
	"orlop.io/orlop/csi-driver/nvme"
)

// A subsystem that is served and has this many paths lacks nothing, so the API is not asked about it.
const mostPaths = 3

// TendPaths does, until ctx ends, what the kernel will not. It renews keys, and adds the paths whose
// gateway was down at stage. And it removes those of a volume that was detached by force: they would
// reconnect for ever, and a pod that waits for its I/O cannot even be killed.
func (s *Service) TendPaths(ctx context.Context) {
	var abandoned map[string]time.Time
	var hostKey []byte
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.Patience / 2):
			hostKey = s.rekey(ctx, hostKey)
			abandoned = s.tend(ctx, abandoned)
		}
	}
}

// tend makes one round. It takes and returns since when each subsystem has been both unserved and
// unknown to the API. Unknown alone is no reason to disconnect: etcd may have been restored.
//
// It takes no lock, since a call that holds one may be waiting for this very I/O to fail. A path
// that it adds just after an unstage is removed again after the detach.
func (s *Service) tend(ctx context.Context, before map[string]time.Time) map[string]time.Time {
	subsystems := map[string][]nvme.Controller{}
	for _, controller := range s.Initiator.Controllers() {
		subsystems[controller.Subsystem] = append(subsystems[controller.Subsystem], controller)
	}
	abandoned := map[string]time.Time{}
	// A dead node holds up every connect on this one for seconds, so each is tried once a round.
	unreachable := map[string]bool{}
	for subsystem, controllers := range subsystems {
		name, ours := nqn.Volume(subsystem)
		serving := slices.ContainsFunc(controllers, isServing)
		if !ours || serving && len(controllers) >= mostPaths {
			continue
		}
		log := logr.FromContextOrDiscard(ctx).WithValues("volume", name)
		volume, err := volumes.Get(ctx, s.API, name)
		if err != nil && status.Code(err) != codes.NotFound {
			log.Error(err, "Cannot check the volume's paths")
			continue
		}
		if volume != nil {
			if attachment, state := volumes.Attachment(volume, s.Name); attachment != nil && attachment.NQN == subsystem {
				for _, path := range missingPaths(state.Paths, controllers) {
					if !unreachable[path.Node] {
						err := s.addPath(ctx, attachment, path)
						unreachable[path.Node] = err != nil
						log.Info("Tried to add a missing path", "gateway", path.Node, "failure", err)
					}
				}
				continue
			}
		}
		if serving {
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
