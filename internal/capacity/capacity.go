// Package capacity is the one model of a cluster's room. Placement, rebuilds, the status, the scheduler's
// figures and the admission of volumes all ask it. It does no I/O.
package capacity

import (
	"math"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// withHeaders is what a byte that neither compresses nor repeats takes from a node's room.
const withHeaders = 17.0 / 16

// Pool is one view of a cluster.
type Pool struct {
	Cluster *v1alpha1.StorageCluster
	// The first is the one for the cluster's own replication factor.
	Maps []*v1alpha1.ShardMapSpec
	// By node.
	Reports map[string]*v1alpha1.StorageNodeStatus
	Volumes []v1alpha1.Volume
}

// Home is a store that has reported its room.
type Home struct {
	v1alpha1.Member
	report *v1alpha1.StorageNodeStatus
}

func (p *Pool) reported(members []v1alpha1.Member) (homes []Home) {
	for _, member := range members {
		if report := p.Reports[member.Node]; report != nil && report.Store == member.Store && report.Pool != nil {
			homes = append(homes, Home{member, report})
		}
	}
	return homes
}

func (h Home) room() float64 {
	return float64(h.report.Pool.AvailableBytes + h.report.Pool.StoredBytes)
}

// Homes are those that the plan gives shards, and those that have none only because they are small or too many.
func (p *Pool) Homes() []Home {
	planned := planned(p.Maps[0])
	return slices.DeleteFunc(p.reported(p.Maps[0].Members), func(home Home) bool {
		return planned[home.Store] == 0 &&
			!slices.ContainsFunc(p.Cluster.Status.Nodes, func(n v1alpha1.ClusterNode) bool { return n.Name == home.Node && !n.Leaving })
	})
}

// OpenHomes are those that a new volume may be pinned to.
func (p *Pool) OpenHomes() []Home {
	return slices.DeleteFunc(p.Homes(), func(home Home) bool {
		return !slices.ContainsFunc(p.Cluster.Status.Nodes, func(n v1alpha1.ClusterNode) bool { return n.Name == home.Node && n.Up && !n.Leaving })
	})
}

// shares gives the part of a volume that falls to a home.
func (p *Pool) shares() func(*v1alpha1.VolumeSpec, Home) float64 {
	counts := map[int32]map[v1alpha1.ID]int{}
	for _, spec := range p.Maps {
		counts[spec.ReplicationFactor] = planned(spec)
	}
	return func(volume *v1alpha1.VolumeSpec, home Home) float64 {
		switch own, shards := p.Maps[0].ReplicationFactor, float64(len(p.Maps[0].Shards)); {
		case volume.Pinned != nil && *volume.Pinned == home.Member:
			return 1
		case volume.Pinned != nil:
			return 0
		case counts[volume.ReplicationFactor] != nil:
			return float64(counts[volume.ReplicationFactor][home.Store]) / shards
		default:
			// Its map will be weighted as the cluster's own is.
			return min(1, float64(counts[own][home.Store])/shards*float64(volume.ReplicationFactor)/float64(own))
		}
	}
}

// reserves are the volumes for which room is kept.
func (p *Pool) reserves() (volumes []*v1alpha1.Volume) {
	for i := range p.Volumes {
		if volume := &p.Volumes[i]; volume.Spec.Reserve && !volume.Spec.DeleteData {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// outlook is one home's part in a volume.
type outlook struct {
	Home
	share float64
	// What is left once it has fetched its shards and kept room for every reserve.
	free float64
	// What volumes with a reserve hold there, as far as that counts against their reserves.
	filled float64
}

func (p *Pool) outlooks(like *v1alpha1.VolumeSpec) (all []outlook) {
	shareOf, reserves, loads := p.shares(), p.reserves(), p.loads()
	for _, home := range p.Homes() {
		one, pool := outlook{Home: home, share: shareOf(like, home)}, home.report.Pool
		if one.share == 0 {
			continue
		}
		var sizes, whole, largest float64
		for _, volume := range reserves {
			if spec := &volume.Spec; spec.Pinned == nil || *spec.Pinned == home.Member {
				size, share := float64(spec.SizeBytes), shareOf(spec, home)
				sizes, whole, largest = sizes+size, whole+size*share*withHeaders, max(largest, share)
			}
		}
		kept := float64(pool.KeptBytes) + max(0, sizes-float64(pool.ReservedBytes))*largest*withHeaders
		one.free, one.filled = float64(pool.AvailableBytes)-kept, max(0, whole-kept)
		for _, load := range loads {
			one.free -= load.toFetch(home)
		}
		all = append(all, one)
	}
	return all
}

// Free is how much more data of the worst kind fits in volumes like this one. The node that fills first decides.
func (p *Pool) Free(like *v1alpha1.VolumeSpec) int64 {
	least := math.Inf(1)
	for _, one := range p.outlooks(like) {
		least = min(least, one.free/one.share/withHeaders)
	}
	if math.IsInf(least, 1) {
		return 0
	}
	return int64(max(0, least))
}
