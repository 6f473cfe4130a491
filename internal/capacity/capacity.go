// Package capacity says how much room a cluster has for new volumes. It does no I/O.
package capacity

import (
	"math"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// withHeaders is what a byte that neither compresses nor repeats takes from a node's room.
const withHeaders = 17.0 / 16

// Pool is one view of a cluster that has formed.
type Pool struct {
	Cluster *v1alpha1.StorageCluster
	// The one for the cluster's own replication factor.
	Map     *v1alpha1.ShardMap
	Nodes   []v1alpha1.StorageNode
	Volumes []v1alpha1.Volume
}

// Home is a store that the plan gives shards.
type Home struct {
	v1alpha1.Member
	pool  *v1alpha1.PoolReport
	share float64
}

// Homes leaves out those that have not reported.
func (p *Pool) Homes() (homes []Home) {
	shards := map[v1alpha1.ID]float64{}
	for _, shard := range p.Map.Spec.Plan.Shards {
		for _, store := range shard.Homes {
			shards[store]++
		}
	}
	for i := range p.Nodes {
		name, report := p.Nodes[i].Name, &p.Nodes[i].Status
		member := v1alpha1.Member{Store: report.Store, Node: name}
		if report.Pool != nil && slices.Contains(p.Map.Spec.Members, member) && (shards[report.Store] > 0 || p.isWanted(name)) {
			homes = append(homes, Home{member, report.Pool, shards[report.Store] / float64(len(p.Map.Spec.Shards))})
		}
	}
	return homes
}

// OpenHomes are those that a new volume may be pinned to.
func (p *Pool) OpenHomes() []Home {
	return slices.DeleteFunc(p.Homes(), func(home Home) bool {
		return !slices.ContainsFunc(p.Cluster.Status.Nodes, func(n v1alpha1.ClusterNode) bool { return n.Name == home.Node && n.Up && !n.Leaving })
	})
}

// isWanted is for a node that has no shard because there are too few.
func (p *Pool) isWanted(node string) bool {
	return slices.ContainsFunc(p.Cluster.Status.Nodes, func(n v1alpha1.ClusterNode) bool { return n.Name == node && !n.Leaving })
}

// shareOf is the part of a volume that falls to a home.
func (p *Pool) shareOf(spec *v1alpha1.VolumeSpec, home Home) float64 {
	switch {
	case spec.Pinned == nil:
		return min(1, home.share*float64(spec.ReplicationFactor)/float64(p.Map.Spec.ReplicationFactor))
	case *spec.Pinned == home.Member:
		return 1
	}
	return 0
}

// unreported is the room for the reserves that a home's report does not count yet.
func (p *Pool) unreported(home Home) float64 {
	var sizes, share float64
	for i := range p.Volumes {
		if spec := &p.Volumes[i].Spec; spec.Reserve && !spec.DeleteData && (spec.Pinned == nil || *spec.Pinned == home.Member) {
			sizes, share = sizes+float64(spec.SizeBytes), max(share, p.shareOf(spec, home))
		}
	}
	return max(0, sizes-float64(home.pool.ReservedBytes)) * share * withHeaders
}

// Free is how much more data of the worst kind fits in volumes like this one. The fullest node decides.
func (p *Pool) Free(like *v1alpha1.VolumeSpec) int64 {
	least := math.Inf(1)
	for _, home := range p.Homes() {
		if share := p.shareOf(like, home); share > 0 {
			least = min(least, (float64(home.pool.AvailableBytes-home.pool.KeptBytes)-p.unreported(home))/share/withHeaders)
		}
	}
	if math.IsInf(least, 1) {
		return 0
	}
	return int64(max(0, least))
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
			bytes += float64(home.pool.AvailableBytes+home.pool.StoredBytes) * float64(*percent) / 100
		}
		for i := range p.Volumes {
			if spec := &p.Volumes[i].Spec; !spec.DeleteData && spec.Cluster == p.Cluster.Name {
				bytes -= float64(spec.SizeBytes) * weight(spec)
			}
		}
		return max(0, bytes) / weight(like)
	}
	homes := p.Homes()
	size := left(homes, func(spec *v1alpha1.VolumeSpec) float64 { return float64(spec.ReplicationFactor) })
	for _, home := range homes {
		if like.Pinned != nil && *like.Pinned == home.Member {
			size = min(size, left([]Home{home}, func(spec *v1alpha1.VolumeSpec) float64 { return p.shareOf(spec, home) }))
		}
	}
	return int64(min(size, v1alpha1.MaxVolumeBytes))
}

// Largest is the size up to which a new volume like this one is admitted.
func (p *Pool) Largest(like *v1alpha1.VolumeSpec) int64 {
	if like.Reserve {
		return min(p.Free(like), p.Uncommitted(like))
	}
	return p.Uncommitted(like)
}
