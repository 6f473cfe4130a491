// Package view turns API objects into what an administrator asks about. It does no I/O.
package view

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"orlop.io/orlop/api/v1alpha1"
)

// A status that the operator has not renewed for this long counts for nothing.
const staleAfter = 3 * v1alpha1.StatusRefresh

// Cluster is the active StorageCluster with its objects.
type Cluster struct {
	v1alpha1.StorageCluster
	Maps    []v1alpha1.ShardMap
	Volumes []v1alpha1.Volume
	// Ages are reckoned from this.
	Now time.Time
}

// NewCluster leaves out the objects of other clusters, and volumes that are being deleted.
func NewCluster(cluster *v1alpha1.StorageCluster, maps []v1alpha1.ShardMap, volumes []v1alpha1.Volume) *Cluster {
	c := &Cluster{
		StorageCluster: *cluster,
		Maps:           slices.DeleteFunc(maps, func(m v1alpha1.ShardMap) bool { return m.Spec.Cluster != cluster.Name }),
		Now:            time.Now(),
	}
	c.Volumes = slices.DeleteFunc(volumes, func(v v1alpha1.Volume) bool { return !c.has(&v) })
	return c
}

func (c *Cluster) has(v *v1alpha1.Volume) bool {
	return v.Spec.Cluster == c.Name && !v.Spec.DeleteData && (v.Status.ClusterID == "" || v.Status.ClusterID == c.Status.ID)
}

// IsStale is true when the operator has stopped. Of what is known, only the shard maps are then current.
func (c *Cluster) IsStale() bool { return c.Now.Sub(c.Status.ObservedAt.Time) > staleAfter }

// isUnknown is true for a node of which nothing tells whether it serves.
func (c *Cluster) isUnknown(node string) bool {
	return c.IsStale() || slices.ContainsFunc(c.Status.Nodes, func(n v1alpha1.ClusterNode) bool { return n.Name == node && n.Unknown })
}

// isDown goes by the operator's word, which may come before an eviction.
func (c *Cluster) isDown(node string) bool {
	return !c.IsStale() && slices.ContainsFunc(c.Status.Nodes, func(n v1alpha1.ClusterNode) bool { return n.Name == node && !n.Up })
}

// copies describes the volumes of one shard map, or one pinned volume.
type copies struct {
	// Of the shard that has the fewest in sync and up.
	least int
	// With fewer than needed, writes wait.
	planned, needed int
	// The nodes that hold or should hold any, and those of them that lack some.
	nodes, lacking map[string]bool
	// Some shards take no writes, although they may have their copies.
	waiting bool
	// There may be fewer than least.
	unknown bool
}

func (c copies) state() State {
	switch {
	case c.least < c.needed || c.waiting:
		return Unavailable
	case c.unknown:
		return Unknown
	case c.least < c.planned:
		return Degraded
	default:
		return Healthy
	}
}

func (c *Cluster) mapCopies(shardMap *v1alpha1.ShardMap) copies {
	spec, planned := &shardMap.Spec, int(shardMap.Spec.ReplicationFactor)
	found := copies{least: planned, planned: planned, needed: int(spec.Plan.MinCopies), nodes: map[string]bool{}, lacking: map[string]bool{}}
	nodes, up := map[v1alpha1.ID]string{}, map[v1alpha1.ID]bool{}
	for _, member := range spec.Members {
		nodes[member.Store], up[member.Store] = member.Node, slices.Contains(spec.Active, member.Store) && !c.isDown(member.Node)
		found.unknown = found.unknown || up[member.Store] && c.isUnknown(member.Node)
	}
	found.waiting = !c.IsStale() && meta.IsStatusConditionFalse(shardMap.Status.Conditions, v1alpha1.ConditionReady)
	for number, shard := range spec.Shards {
		usable := slices.DeleteFunc(slices.Clone(shard.InSync), func(store v1alpha1.ID) bool { return !up[store] })
		found.least = min(found.least, len(usable))
		for _, store := range slices.Concat(shard.InSync, spec.Plan.Shards[number].Homes) {
			found.nodes[nodes[store]] = true
			if len(usable) < planned && !slices.Contains(usable, store) {
				found.lacking[nodes[store]] = true
			}
		}
	}
	return found
}

// allCopies has an entry for each volume. One whose map is not there has no copies.
func (c *Cluster) allCopies(volumes []v1alpha1.Volume) []copies {
	byFactor := map[int32]copies{}
	for i := range c.Maps {
		byFactor[c.Maps[i].Spec.ReplicationFactor] = c.mapCopies(&c.Maps[i])
	}
	all := make([]copies, len(volumes))
	for i := range volumes {
		spec := &volumes[i].Spec
		found, mapped := byFactor[spec.ReplicationFactor]
		if pinned := spec.Pinned; pinned != nil {
			found = copies{planned: 1, needed: 1, nodes: map[string]bool{pinned.Node: true}}
			if c.serves(*pinned) {
				found.least, found.unknown = 1, c.isUnknown(pinned.Node)
			} else {
				found.lacking = found.nodes
			}
		} else if !mapped {
			found = copies{planned: int(spec.ReplicationFactor), needed: 1}
		}
		all[i] = found
	}
	return all
}

func (c *Cluster) serves(member v1alpha1.Member) bool {
	return !c.isDown(member.Node) &&
		slices.ContainsFunc(c.Maps, func(m v1alpha1.ShardMap) bool { return slices.Contains(m.Spec.Active, member.Store) })
}

// ShardsOn counts the shards that a node has in sync, over all maps.
func (c *Cluster) ShardsOn(node string) (count int) {
	for i := range c.Maps {
		spec := &c.Maps[i].Spec
		for _, member := range spec.Members {
			for _, shard := range spec.Shards {
				if member.Node == node && slices.Contains(shard.InSync, member.Store) {
					count++
				}
			}
		}
	}
	return count
}
