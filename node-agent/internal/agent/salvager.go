package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

const (
	// How long a drive may be late, or an error may last, before anything is given up.
	salvageGrace = 10 * time.Second
	// How long a store that has stopped stays shut for its eviction. Opened again, it would hide its fault.
	evictionPatience = 20 * time.Second
	// A drive is given up at its second error, since one may pass.
	maxStrikes = 2
)

// salvager decides what to give up of a store that fails: a drive, or all of it.
type salvager struct {
	// Each drive's errors since the agent started.
	strikes map[string]int
	// The engine's failure has been counted, and there was no Open since.
	counted bool
	serving bool
	outage  outage
}

// outage lasts from a failure until the store serves again.
type outage struct {
	since time.Time
	// The store was serving when it failed.
	stopped bool
	cause   string
	salvage enginepb.Salvage
	// A drive with too many strikes.
	culprit string
	// The last event's reason.
	told string
}

func (s *salvager) observe(status *enginepb.Status, now time.Time) {
	switch status.GetState() {
	case enginepb.State_STATE_SERVING:
		s.serving, s.counted, s.outage = true, false, outage{}
	case enginepb.State_STATE_FAILED:
		if s.counted {
			return
		}
		if s.outage.since.IsZero() {
			s.outage.since, s.outage.stopped = now, s.serving
		}
		s.serving, s.counted, s.outage.cause, s.outage.salvage = false, true, status.GetError(), status.GetSalvage()
		if drive := status.GetFailedDrive(); drive != "" {
			if s.strikes[drive]++; s.strikes[drive] >= maxStrikes {
				s.outage.culprit = drive
			}
		}
	default:
		s.counted = false
	}
}

// advise says whether to salvage if the maps allow it, and otherwise whether to put off the next Open.
func (s *salvager) advise(target *claim.Target, now time.Time) (salvage, wait bool) {
	if !target.Replaceable || s.outage.salvage == enginepb.Salvage_SALVAGE_NONE && s.outage.culprit == "" {
		return false, false
	}
	age := now.Sub(s.outage.since)
	return age >= salvageGrace, s.outage.stopped && age < evictionPatience
}

// isExpendable says whether the other nodes have gone on without a store, so that it holds nothing current.
func isExpendable(store v1alpha1.ID, clusterID string, all []v1alpha1.ShardMap) bool {
	all = slices.DeleteFunc(slices.Clone(all), func(m v1alpha1.ShardMap) bool { return m.Spec.ClusterID != clusterID })
	return len(all) > 0 && !slices.ContainsFunc(all, func(m v1alpha1.ShardMap) bool {
		return m.Spec.IsInSync(store) || !slices.ContainsFunc(m.Spec.Members, func(member v1alpha1.Member) bool { return member.Store == store })
	})
}

// salvage completes an Open, and returns false if that should not be sent yet.
func (k *keeper) salvage(ctx context.Context, plan *claim.Plan, open *enginepb.Open) bool {
	wanted, wait := k.salvager.advise(&plan.Target, time.Now())
	if !wanted {
		return !wait
	}
	// Not from the cache, which may be from before the store was last needed.
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	var shardMaps v1alpha1.ShardMapList
	if k.api.List(ctx, &shardMaps) != nil || !isExpendable(plan.Store, plan.Target.ClusterID, shardMaps.Items) {
		return !wait
	}
	outage := &k.salvager.outage
	open.SalvageStore, open.Salvage = plan.Store.Uint64(), outage.salvage
	open.Drives = slices.DeleteFunc(slices.Clone(open.GetDrives()), func(d *enginepb.DriveSpec) bool { return d.GetPath() == outage.culprit })

	reason, step := "DriveGivenUp", "goes on without "+cmp.Or(outage.culprit, "a missing drive")+", and fetches the blocks that it held"
	if outage.salvage == enginepb.Salvage_SALVAGE_START_AFRESH {
		reason, step = "StoreGivenUp", "makes a new store, and fetches all of its copies"
	}
	if outage.salvage != enginepb.Salvage_SALVAGE_NONE && outage.told != reason {
		outage.told = reason
		// The engine's remedy no longer applies.
		cause, _, _ := strings.Cut(outage.cause, ". ")
		note := k.hostPaths(fmt.Sprintf("Node %q %s. %s.", k.Node, step, cause))
		log.FromContext(ctx).Info(note)
		node := &v1alpha1.StorageNode{}
		if k.cache.Get(ctx, client.ObjectKey{Name: k.Node}, node) == nil {
			k.queue(newEvent(k.Node, "StorageNode", node, reason, note))
		}
	}
	return true
}
