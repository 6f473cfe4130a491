package drives

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/kube"
)

// salvager lets the engine give up a drive or its whole store, if the other nodes have all of its data.
type salvager struct {
	cfg      config.Config
	api      kube.API
	state    *storeState
	failures *failureTracker
}

// prepare adds to an Open what may be given up. It returns false if the Open should not be sent yet.
func (s *salvager) prepare(ctx context.Context, plan *claim.Plan, open *enginepb.Open) (send bool, err error) {
	if s.failures.awaitsSpace(plan, time.Now()) {
		return false, nil
	}
	wanted, wait := s.failures.advise(&plan.Target, time.Now())
	allowed := wanted && s.isSafe(ctx, plan)
	if wait && !allowed {
		return false, nil
	}
	omitted := s.failures.complete(open, allowed)
	if open.GetSalvage() == enginepb.Salvage_SALVAGE_NONE {
		return true, nil
	}
	open.SalvageStore = plan.Store.Uint64()
	reason, step := "DriveGivenUp", "goes on without "+cmp.Or(strings.Join(omitted, " and "), "a missing drive")+", and fetches the blocks that it held"
	if open.GetSalvage() == enginepb.Salvage_SALVAGE_START_AFRESH {
		reason, step = "StoreGivenUp", "makes a new store, and fetches all of its copies"
		open.Drives = withoutLeaving(open.GetDrives(), plan)
		if err = s.state.noteDiscard(plan.Store); err != nil {
			return false, fmt.Errorf("saving the state in %s: %w", s.cfg.StateDir, err)
		}
		s.failures.discarded()
	}
	s.announce(ctx, reason, step)
	return true, nil
}

// isSafe is true if the store holds nothing that is needed. Any error makes it false.
func (s *salvager) isSafe(ctx context.Context, plan *claim.Plan) bool {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	var held map[uint32]uint64
	var pinned []v1alpha1.ID
	if last := s.state.saved(); last.Store == plan.Store {
		held, pinned = last.Maps, last.Pinned
	}
	volumes, err := s.api.Cache.Volumes(ctx)
	if err != nil || !allDeleted(pinned, volumes) {
		return false
	}
	// The maps are read from the API, because the cache may be from before the store was last needed.
	var shardMaps v1alpha1.ShardMapList
	return s.api.Client.List(ctx, &shardMaps) == nil && isExpendable(plan.Store, plan.Target.ClusterID, held, shardMaps.Items) &&
		s.othersServe(ctx, plan, shardMaps.Items, volumes)
}

// othersServe is true if each shard has an in-sync copy that is up. Otherwise this store's old copy may be the last,
// which a rollback needs, and the plan says so. The map cannot tell, because nobody evicts a last copy.
func (s *salvager) othersServe(ctx context.Context, plan *claim.Plan, all []v1alpha1.ShardMap, volumes []*v1alpha1.Volume) bool {
	var nodes v1alpha1.StorageNodeList
	if s.api.Client.List(ctx, &nodes) != nil {
		return false
	}
	up := servingStores(ctx, &nodes, plan.Target.ClusterID)
	// A store that has lost a drive must open to be rolled back to. Abandoning the in-sync copies orders that.
	keepsStore := s.failures.outage.salvage != enginepb.Salvage_SALVAGE_START_AFRESH
	for _, m := range mapsInUse(&plan.Target, all, nodes.Items, volumes) {
		isAwaited := func(store v1alpha1.ID) bool { return !slices.Contains(m.Spec.Plan.Abandoned, store) }
		for _, shard := range m.Spec.Shards {
			if up.HasAny(shard.InSync...) || keepsStore && !slices.ContainsFunc(shard.InSync, isAwaited) {
				continue
			}
			cause, _, _ := strings.Cut(s.failures.outage.cause, ". ")
			plan.Hold = blockdev.Verdict{Reason: v1alpha1.ReasonEngineFailed, Message: fmt.Sprintf(
				"Node %q: %s. It gives nothing up, because some shards have no in-sync copy that is up, so its own may be the last. "+
					"Bring back its drives or the other nodes. If they are gone for good, see docs/tasks/lost-copies.md.", s.cfg.Node, strings.TrimSuffix(cause, "."))}
			return false
		}
	}
	return true
}

// mapsInUse are the cluster's own map, and its others that hold anything. Nobody repairs or deletes an empty one.
// The volumes include snapshots, because a node whose store is closed reports none of their data.
func mapsInUse(target *claim.Target, all []v1alpha1.ShardMap, nodes []v1alpha1.StorageNode, volumes []*v1alpha1.Volume) []v1alpha1.ShardMap {
	all = mapsOf(target.ClusterID, all)
	isOwn := func(m v1alpha1.ShardMap) bool { return m.Spec.ReplicationFactor == target.ReplicationFactor }
	if !slices.ContainsFunc(all, isOwn) {
		return all
	}
	var reports []*v1alpha1.StorageNodeStatus
	for i := range nodes {
		if nodes[i].Status.ClusterID == target.ClusterID {
			reports = append(reports, &nodes[i].Status)
		}
	}
	users := make([]v1alpha1.Volume, len(volumes))
	for i, volume := range volumes {
		users[i] = *volume
	}
	return slices.DeleteFunc(all, func(m v1alpha1.ShardMap) bool {
		return !isOwn(m) && !m.Spec.HoldsAnything(slices.Values(reports), users)
	})
}

func mapsOf(clusterID string, all []v1alpha1.ShardMap) []v1alpha1.ShardMap {
	return slices.DeleteFunc(slices.Clone(all), func(m v1alpha1.ShardMap) bool { return m.Spec.ClusterID != clusterID })
}

// announce logs the step and records an event, once in an outage.
func (s *salvager) announce(ctx context.Context, reason, step string) {
	cause, isNew := s.failures.announce(reason)
	if !isNew {
		return
	}
	// Only the engine's first sentence is kept, because its remedy no longer applies.
	cause, _, _ = strings.Cut(cause, ". ")
	warn(ctx, s.cfg, s.api, reason, s.cfg.HostPaths(fmt.Sprintf("Node %q %s. %s.", s.cfg.Node, step, cause)))
}

// withoutLeaving keeps drained and failing drives out of a new store, unless no other capacity drive of the old one is left.
func withoutLeaving(drives []*enginepb.DriveSpec, plan *claim.Plan) []*enginepb.DriveSpec {
	kept := slices.DeleteFunc(slices.Clone(drives), func(d *enginepb.DriveSpec) bool { return plan.Finding(d.GetPath()).Leaves() })
	if slices.ContainsFunc(kept, func(d *enginepb.DriveSpec) bool { return d.GetRole() == enginepb.Role_ROLE_CAPACITY && !d.GetBlank() }) {
		return kept
	}
	return drives
}

// isExpendable says whether the other nodes have gone on without a store, so that it holds nothing current.
// held has the versions of the maps that the store last knew. Older ones in the API come from a backup, and prove nothing.
func isExpendable(store v1alpha1.ID, clusterID string, held map[uint32]uint64, all []v1alpha1.ShardMap) bool {
	all = mapsOf(clusterID, all)
	stored := map[uint32]uint64{}
	for _, m := range all {
		if m.Spec.IsInSync(store) || !m.Spec.HasMember(store) {
			return false
		}
		stored[uint32(m.Spec.ReplicationFactor)] = uint64(m.Spec.Version)
	}
	for id, version := range held {
		if stored[id] < version {
			return false
		}
	}
	return len(all) > 0
}

// allDeleted is true if each id has a Volume that orders its delete. A missing object is no such order (P6).
func allDeleted(ids []v1alpha1.ID, volumes []*v1alpha1.Volume) bool {
	return !slices.ContainsFunc(ids, func(id v1alpha1.ID) bool {
		return !slices.ContainsFunc(volumes, func(volume *v1alpha1.Volume) bool { return volume.Spec.ID == id && volume.Spec.DeleteData })
	})
}
