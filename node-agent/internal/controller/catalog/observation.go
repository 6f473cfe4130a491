package catalog

import (
	"slices"
	"time"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/convert"
)

// Observation is the API's objects beside the engine's status, as of one run. Nobody may change it.
type Observation struct {
	Time    time.Time
	Cluster *v1alpha1.StorageCluster
	// Volumes are those that this node's engine should have, with the snapshots, sorted by id.
	Volumes []*v1alpha1.Volume
	// Engine is nil when the engine does not answer.
	Engine *enginepb.Status
	// MapMissing is true when the API has no ShardMap, or fewer than the engine.
	MapMissing bool
	// MapRefusal is why the engine has refused the shard maps, or empty.
	MapRefusal string
	// VolumeRefusals are the same for each volume.
	VolumeRefusals map[v1alpha1.ID]string
	// NewerGateways are for the Volumes whose gateways are older than the engine's.
	NewerGateways []v1alpha1.NewerGateways

	purges purges
}

// Serving is true if the engine serves this cluster, and not an earlier one.
func (o *Observation) Serving() bool {
	return o.Engine.GetState() == enginepb.State_STATE_SERVING && o.Engine.GetCluster() == o.Cluster.Status.ID
}

// settled is false while the engine is at work on something that a caller may be waiting for.
func (o *Observation) settled() bool {
	known := convert.VolumesByID(o.Engine)
	return len(o.Engine.GetMaps()) > 0 &&
		!slices.ContainsFunc(o.Engine.GetMaps(), func(m *enginepb.MapStatus) bool { return m.GetWritable() < m.GetLed() }) &&
		!slices.ContainsFunc(o.Volumes, func(v *v1alpha1.Volume) bool {
			held := known[v.Spec.ID]
			return min(held.GetRevision(), held.GetFencedRevision()) < v.Revision() || v.Spec.DeleteData && !o.IsPurged(v.Spec.ID, known) ||
				v.AwaitsCut() && !held.GetTaken() && !o.IsLate(v, known)
		})
}

// IsPurged is true for a volume that this store has freed, even if the engine has since forgotten it.
func (o *Observation) IsPurged(id v1alpha1.ID, known map[v1alpha1.ID]*enginepb.VolumeStatus) bool {
	return o.purges.has(id, known)
}

// IsLate is true for a snapshot or clone that this engine will never take: it heard of it too late,
// or the source volume has been freed.
func (o *Observation) IsLate(volume *v1alpha1.Volume, known map[v1alpha1.ID]*enginepb.VolumeStatus) bool {
	origin := volume.Spec.Origin
	return volume.AwaitsCut() && (known[volume.Spec.ID].GetLate() || origin.Kind == v1alpha1.KindVolume && o.IsPurged(origin.VolumeID, known))
}
