package agent

import (
	"time"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	// How long a volume is listed after its last refused write, once the pool has room.
	refusalMemory = 30 * time.Second
	maxRefused    = 100
)

// refusals turns the engine's counts of refused writes into the volumes that suffer from them now.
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
func (r *refusals) note(seen *observation, poolIsFull bool) (refused []v1alpha1.ID) {
	if !seen.serving() {
		return nil
	}
	before := r.byVolume
	r.byVolume = map[v1alpha1.ID]refusal{}
	for _, volume := range seen.engine.GetVolumes() {
		count := volume.GetRefusedWrites()
		if count == 0 {
			continue
		}
		id := v1alpha1.NewID(volume.GetId())
		next := refusal{count, before[id].at}
		// What was counted before this agent started may be long past.
		if count != before[id].count && (before != nil || poolIsFull) {
			next.at = seen.now
		} else if !poolIsFull && seen.now.Sub(next.at) > refusalMemory {
			next.at = time.Time{}
		}
		if r.byVolume[id] = next; !next.at.IsZero() && len(refused) < maxRefused {
			refused = append(refused, id)
		}
	}
	return refused
}
