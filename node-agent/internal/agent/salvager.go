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
	// A drive or a store is given up at its second error, since one may pass.
	maxStrikes = 2
	// The least pause after a lack of space, which under a quota or a thin pool only another try can show.
	spaceRetry = 10 * time.Second
)

// salvager decides what to give up of a store that fails: a drive, or all of it.
type salvager struct {
	// Each drive's errors since the agent started.
	strikes map[string]int
	// The identity of the drive that was last found at each path.
	met map[string]string
	// How often the engine has asked for a new store since it was last allowed one.
	ruined int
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
	// What would get past the last failure, and the drive that it named.
	salvage enginepb.Salvage
	drive   string
	// The last failure was for lack of space under this drive, and was seen then.
	full   string
	fullAt time.Time
	// A drive has had too many strikes.
	struckOut bool
	// The drives that the last Open could have had.
	found []string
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
		o := &s.outage
		if o.since.IsZero() {
			o.since, o.stopped = now, s.serving
		}
		s.serving, s.counted = false, true
		o.cause, o.salvage, o.drive = status.GetError(), status.GetSalvage(), status.GetFailedDrive()
		if o.full = ""; status.GetOutOfSpace() {
			// The drive is sound, so this is no strike.
			o.full, o.fullAt, o.drive = o.drive, now, ""
		}
		if o.drive != "" {
			s.strikes[o.drive]++
			// One that fails under SPDK's driver gets its chance under the kernel's.
			o.struckOut = o.struckOut || s.isBad(o.drive) && vfioAddress(o.drive) == ""
		}
		if o.salvage == enginepb.Salvage_SALVAGE_START_AFRESH {
			if s.ruined++; s.ruined < maxStrikes {
				o.salvage = enginepb.Salvage_SALVAGE_NONE
			}
		}
	default:
		s.counted = false
	}
}

// meet spares a drive the strikes of the one that had its path before.
func (s *salvager) meet(path, identity string) {
	if before, known := s.met[path]; known && before != identity {
		delete(s.strikes, path)
	}
	s.met[path] = identity
}

func (s *salvager) isBad(drive string) bool { return s.strikes[drive] >= maxStrikes }

// advise says whether to salvage if the maps allow it, and otherwise whether to put off the next Open.
func (s *salvager) advise(target *claim.Target, now time.Time) (salvage, wait bool) {
	if !target.Replaceable || s.outage.salvage == enginepb.Salvage_SALVAGE_NONE && !s.outage.struckOut {
		return false, false
	}
	age := now.Sub(s.outage.since)
	return age >= salvageGrace, s.outage.stopped && age < evictionPatience
}

// awaitsSpace keeps a store shut while it would only stop again, which would pause the other nodes' I/O each time.
func (s *salvager) awaitsSpace(plan *claim.Plan, now time.Time) bool {
	o := &s.outage
	return o.full != "" && (now.Sub(o.fullAt) < spaceRetry ||
		slices.ContainsFunc(plan.Findings, func(f claim.Finding) bool { return f.EnginePath() == o.full && f.LacksSpace() }))
}

// complete leaves bad drives out of an Open, and returns them. If allowed, it lets the engine give up data.
func (s *salvager) complete(open *enginepb.Open, allowed bool) (omitted []string) {
	var found []string
	var sound []*enginepb.DriveSpec
	for _, drive := range open.GetDrives() {
		if found = append(found, drive.GetPath()); s.isBad(drive.GetPath()) {
			omitted = append(omitted, drive.GetPath())
		} else {
			sound = append(sound, drive)
		}
	}
	// A drive that has come back may be all that the store lacked.
	if allowed && slices.Equal(found, s.outage.found) {
		open.Salvage = s.outage.salvage
	}
	s.outage.found = found
	// The store may not need the drive that has just failed. If it does, the next Open has it again.
	mayOpen := s.isBad(s.outage.drive) && slices.ContainsFunc(sound, func(d *enginepb.DriveSpec) bool { return !d.GetBlank() })
	if !allowed && !mayOpen {
		return nil
	}
	open.Drives = sound
	return omitted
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
// held has the versions of the maps that it last knew.
func isExpendable(store v1alpha1.ID, clusterID string, held map[uint32]uint64, all []v1alpha1.ShardMap) bool {
	all = slices.DeleteFunc(slices.Clone(all), func(m v1alpha1.ShardMap) bool { return m.Spec.ClusterID != clusterID })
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

// allDeleted needs an order for each id. A missing object is none.
func allDeleted(ids []v1alpha1.ID, volumes []*v1alpha1.Volume) bool {
	return !slices.ContainsFunc(ids, func(id v1alpha1.ID) bool {
		return !slices.ContainsFunc(volumes, func(volume *v1alpha1.Volume) bool { return volume.Spec.ID == id && volume.Spec.DeleteData })
	})
}

// salvage completes an Open, and returns false if that should not be sent yet.
func (k *keeper) salvage(ctx context.Context, plan *claim.Plan, open *enginepb.Open) (send bool, err error) {
	if k.salvager.awaitsSpace(plan, time.Now()) {
		return false, nil
	}
	allowed, wait := k.salvager.advise(&plan.Target, time.Now())
	if allowed {
		// Not from the cache, which may be from before the store was last needed.
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		var shardMaps v1alpha1.ShardMapList
		var held map[uint32]uint64
		var pinned []v1alpha1.ID
		if k.last.Store == plan.Store {
			held, pinned = k.last.Maps, k.last.Pinned
		}
		volumes, err := k.stored(ctx)
		allowed = err == nil && allDeleted(pinned, volumes) && k.api.List(ctx, &shardMaps) == nil && isExpendable(plan.Store, plan.Target.ClusterID, held, shardMaps.Items)
	}
	if wait && !allowed {
		return false, nil
	}
	omitted := k.salvager.complete(open, allowed)
	if open.GetSalvage() == enginepb.Salvage_SALVAGE_NONE {
		return true, nil
	}
	open.SalvageStore = plan.Store.Uint64()
	reason, step := "DriveGivenUp", "goes on without "+cmp.Or(strings.Join(omitted, " and "), "a missing drive")+", and fetches the blocks that it held"
	if open.GetSalvage() == enginepb.Salvage_SALVAGE_START_AFRESH {
		reason, step = "StoreGivenUp", "makes a new store, and fetches all of its copies"
		open.Drives = withoutLeaving(open.GetDrives(), plan)
		if next := k.last; next.Store == plan.Store {
			next.Discarded = true
			if err = k.save(next); err != nil {
				return false, fmt.Errorf("saving the state in %s: %w", k.StateDir, err)
			}
		}
		k.salvager.ruined = 0
	}
	if outage := &k.salvager.outage; outage.told != reason {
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
	return true, nil
}
