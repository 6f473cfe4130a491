package status

import (
	"time"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/controller/catalog"
)

const (
	// How long a volume is listed after its last refused write, once the pool has room.
	refusalMemory = 30 * time.Second
	maxRefused    = 100
)

// refusals turns the engine's counts of refused writes into a list of the volumes that are affected now.
type refusals struct {
	// Nil before the first look.
	byVolume map[v1alpha1.ID]refusal
}

type refusal struct {
	count uint64
	// Zero once the volume is no longer listed.
	at time.Time
}

// note keeps a volume listed for as long as the pool stays full, since a program that was refused may have stopped trying.
func (r *refusals) note(seen *catalog.Observation, poolIsFull bool) (refused []v1alpha1.ID) {
	if !seen.Serving() {
		return nil
	}
	before := r.byVolume
	r.byVolume = map[v1alpha1.ID]refusal{}
	for _, volume := range seen.Engine.GetVolumes() {
		count := volume.GetRefusedWrites()
		if count == 0 {
			continue
		}
		id := v1alpha1.NewID(volume.GetId())
		next := refusal{count, before[id].at}
		// A count from before this agent started may be old, so it is believed only while the pool is full.
		if count != before[id].count && (before != nil || poolIsFull) {
			next.at = seen.Time
		} else if !poolIsFull && seen.Time.Sub(next.at) > refusalMemory {
			next.at = time.Time{}
		}
		if r.byVolume[id] = next; !next.at.IsZero() && len(refused) < maxRefused {
			refused = append(refused, id)
		}
	}
	return refused
}
