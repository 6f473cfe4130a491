package agent

import (
	"context"
	"fmt"
	"time"

	eventsv1 "k8s.io/api/events/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// The least time between two events about one volume.
const refusalInterval = 5 * time.Minute

// refusalWatch records an event on each volume whose writes this gateway failed for lack of room.
// The count catches a pool that was full only between two looks at it.
type refusalWatch struct {
	api  client.Client
	told map[v1alpha1.ID]told
}

type told struct {
	count uint64
	at    time.Time
}

func (w *refusalWatch) note(ctx context.Context, node string, seen *observation) error {
	if !seen.serving() {
		return nil
	}
	known, before := volumeStatuses(seen.engine), w.told
	w.told = map[v1alpha1.ID]told{}
	var err error
	for _, volume := range seen.volumes {
		id := volume.Spec.ID
		count, last := known[id].GetRefusedWrites(), before[id]
		if count == 0 {
			continue
		}
		if err == nil && count != last.count && seen.now.Sub(last.at) > refusalInterval {
			if err = w.api.Create(ctx, poolFullEvent(node, volume, count)); err == nil {
				last = told{count: count, at: seen.now}
			}
		}
		w.told[id] = last
	}
	return err
}

func poolFullEvent(node string, volume *v1alpha1.Volume, count uint64) *eventsv1.Event {
	claim := ""
	if c := volume.Spec.Claim; c.Name != "" {
		claim = fmt.Sprintf(" (claim %s/%s)", c.Namespace, c.Name)
	}
	return newEvent(node, "Volume", volume, "PoolFull", fmt.Sprintf(
		"Volume %q%s: %d writes through node %q failed because the pool is full. Delete volumes, or delete files and run fstrim.",
		volume.Name, claim, count, node))
}
