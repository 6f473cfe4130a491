package catalog

import (
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/convert"
)

// purges are the volumes that a store has purged and whose objects still wait for other nodes. The engine
// keeps only so many tombstones, and a delete that is sent again would push out another.
type purges struct {
	store uint64
	// The UUIDs tell a volume from a later one with its id.
	uuids map[v1alpha1.ID]string
}

// after takes in a serving engine's status. It leaves p as it is, because Observations share it.
func (p purges) after(status *enginepb.Status, volumes []*v1alpha1.Volume) purges {
	known := convert.VolumesByID(status)
	next := purges{store: status.GetStore(), uuids: map[v1alpha1.ID]string{}}
	for _, volume := range volumes {
		id := volume.Spec.ID
		same := p.store == next.store && p.uuids[id] == volume.Spec.UUID
		if volume.Spec.DeleteData && (known[id].GetPurged() || same && p.has(id, known)) {
			next.uuids[id] = volume.Spec.UUID
		}
	}
	return next
}

// has is true if the engine lists the volume as purged, or did so before it forgot it.
func (p purges) has(id v1alpha1.ID, known map[v1alpha1.ID]*enginepb.VolumeStatus) bool {
	// What it lists comes first, because it may have gone back to an older state.
	if held := known[id]; held != nil {
		return held.GetPurged()
	}
	_, found := p.uuids[id]
	return found
}
