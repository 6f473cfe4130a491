package node

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/internal/volumes"
)

// A watch is started anew after one to two times this, in case it has gone silent.
const watchLifetime = 5 * time.Minute

// watches has a watch for each volume that is connected here. One on all volumes would send every
// change in the cluster to every node.
type watches struct {
	// By name. It lacks a volume whose watch is broken.
	latest sync.Map
	// Only TendPaths uses these.
	stops   map[string]context.CancelFunc
	changed chan struct{}
}

// volume is nil unless a watch has it. It must not be changed.
func (w *watches) volume(name string) *v1alpha1.Volume {
	stored, _ := w.latest.Load(name)
	volume, _ := stored.(*v1alpha1.Volume)
	return volume
}

// renewWatches starts those of new volumes, and ends those of volumes that have left.
func (s *Service) renewWatches(ctx context.Context) {
	connected := map[string]bool{}
	for _, controller := range s.Initiator.Controllers() {
		name, ours := nqn.Volume(controller.Subsystem)
		if connected[name] = true; ours && s.watches.stops[name] == nil {
			s.watches.stops[name] = s.startWatch(ctx, name)
		}
	}
	for name, stop := range s.watches.stops {
		if !connected[name] {
			stop()
			delete(s.watches.stops, name)
		}
	}
	for name := range s.released.Range {
		if !connected[name.(string)] {
			s.released.Delete(name)
		}
	}
}

func (s *Service) startWatch(ctx context.Context, name string) (stop context.CancelFunc) {
	ctx, stop = context.WithCancel(ctx)
	go wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		if err := s.watch(ctx, name); err != nil {
			logr.FromContextOrDiscard(ctx).V(1).Info("Cannot watch the volume", "volume", name, "reason", err.Error())
		}
	}, s.Patience/12, 1, true)
	return stop
}

// watch starts with the volume as the API server's cache has it, and so never resumes across a restore of etcd.
// With no version it would ask for the very latest, which is refused where an older etcd cannot vouch for the cache.
func (s *Service) watch(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, wait.Jitter(watchLifetime, 1))
	defer cancel()
	events, err := s.Watcher.Watch(ctx, &v1alpha1.VolumeList{}, client.MatchingFields{"metadata.name": name},
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	if err != nil {
		return err
	}
	defer events.Stop()
	defer s.watches.latest.Delete(name)
	var before []v1alpha1.Path
	for event := range events.ResultChan() {
		volume, isVolume := event.Object.(*v1alpha1.Volume)
		if !isVolume {
			return apierrors.FromObject(event.Object)
		} else if event.Type == watch.Deleted {
			return nil
		}
		s.watches.latest.Store(name, volume)
		if _, state := volumes.Attachment(volume, s.Name); !slices.Equal(state.Paths, before) {
			before = state.Paths
			select {
			case s.watches.changed <- struct{}{}:
			default:
			}
		}
	}
	return nil
}
