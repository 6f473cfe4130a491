package capacity

import (
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	// FillingPPM is how full a node may be before the status warns of it, and each new volume is checked against the room.
	FillingPPM = 750_000
	// CrowdedPPM is how full a node may be before the rest of its room is left to the volumes that it has.
	CrowdedPPM = 950_000
)

// Crowded names the nodes that are too full for a new volume like this one.
func (p *Pool) Crowded(like *v1alpha1.VolumeSpec) (nodes []string) {
	for _, one := range p.outlooks(like) {
		if one.free < one.room()*(1e6-CrowdedPPM)/1e6 {
			nodes = append(nodes, one.Node)
		}
	}
	return nodes
}

// KeepsReserves says whether volumes of one map can be cut. What they hold is then shared, and their whole size is kept again.
func (p *Pool) KeepsReserves(cut ...*v1alpha1.VolumeSpec) bool {
	var size float64
	for _, volume := range cut {
		if volume.Reserve {
			size += float64(volume.SizeBytes) * withHeaders
		}
	}
	return size == 0 || !slices.ContainsFunc(p.outlooks(cut[0]), func(one outlook) bool { return min(size*one.share, one.filled) > max(0, one.free) })
}

// Uncommitted is how much size the overcommit limit leaves for volumes like this one.
func (p *Pool) Uncommitted(like *v1alpha1.VolumeSpec) int64 {
	percent := p.Cluster.Spec.OvercommitPercent
	if percent == nil {
		return v1alpha1.MaxVolumeBytes
	}
	// left takes each volume's size, times its weight, from what the limit allows these homes.
	left := func(homes []Home, weight func(*v1alpha1.VolumeSpec) float64) (bytes float64) {
		for _, home := range homes {
			bytes += home.room() * float64(*percent) / 100
		}
		for i := range p.Volumes {
			if spec := &p.Volumes[i].Spec; !spec.DeleteData && spec.Cluster == p.Cluster.Name {
				bytes -= float64(spec.SizeBytes) * weight(spec)
			}
		}
		return max(0, bytes) / weight(like)
	}
	homes, shareOf := p.Homes(), p.shares()
	size := left(homes, func(spec *v1alpha1.VolumeSpec) float64 { return float64(spec.ReplicationFactor) })
	for _, home := range homes {
		if like.Pinned != nil && *like.Pinned == home.Member {
			size = min(size, left([]Home{home}, func(spec *v1alpha1.VolumeSpec) float64 { return shareOf(spec, home) }))
		}
	}
	return int64(min(size, v1alpha1.MaxVolumeBytes))
}

// Largest is the size up to which a new volume like this one is admitted.
func (p *Pool) Largest(like *v1alpha1.VolumeSpec) int64 {
	switch {
	case len(p.Crowded(like)) > 0:
		return 0
	case like.Reserve:
		return min(p.Free(like), p.Uncommitted(like))
	}
	return p.Uncommitted(like)
}
