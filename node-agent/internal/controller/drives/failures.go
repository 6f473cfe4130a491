package drives

import (
	"cmp"
	"slices"
	"time"

	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
)

const (
	// How long a drive may be late, or an error may last, before anything is given up.
	salvageGrace = 10 * time.Second
	// How long a store that has stopped stays shut, so that the other nodes evict it. Opening it
	// again at once would hide its fault from them.
	evictionWait = 20 * time.Second
	// A drive or a store is given up at its second error, since the first may be transient.
	maxStrikes = 2
	// The least pause after a lack of space. Under a quota or a thin pool, only another try shows whether there is room.
	spaceRetry = 10 * time.Second
	// An open that has failed after this long has probably written much, as a conversion does. The next waits openRest times as long.
	longOpen = 10 * time.Second
	openRest = 4
)

// failureTracker counts a store's failures, and decides from them what could be given up: a drive,
// or the whole store. It does no I/O. Whether that is safe is for the salvager to check.
type failureTracker struct {
	// By path, each drive's errors since the agent started.
	strikes map[string]int
	// The identity of the drive that was last found at each path.
	identities map[string]string
	// How often a store that was serving has asked for a new one, since that was last allowed.
	storeStrikes int
	// The drives that were present at the last Open, with those that were left out. It outlasts an
	// outage, because a damaged store may open well and stop only when it reads the damage.
	found []string
	// The engine's failure has been counted, and there was no Open since.
	counted bool
	serving bool
	// When the open that is under way was first seen.
	openingSince time.Time
	outage       outage
}

// outage lasts from a failure until the store serves again.
type outage struct {
	since time.Time
	// The store was serving when it failed.
	stopped bool
	cause   string
	// What the engine would have to give up to get past the last failure, and the drive that it blamed.
	salvage enginepb.Salvage
	drive   string
	// The drive whose filesystem was full at the last failure, if any, and when that was seen.
	full   string
	fullAt time.Time
	// No open is tried before this.
	restUntil time.Time
	// A drive has had too many strikes.
	struckOut bool
	// How often an Open has asked for a new store. These end with the outage, as when a drive was only late.
	openStrikes int
	// The reason of the last event about it.
	announced string
}

func newFailureTracker() *failureTracker {
	return &failureTracker{strikes: map[string]int{}, identities: map[string]string{}}
}

// observe counts each failure once, however often the engine's status shows it.
func (t *failureTracker) observe(status *enginepb.Status, now time.Time) {
	began := cmp.Or(t.openingSince, now)
	t.openingSince = time.Time{}
	switch status.GetState() {
	case enginepb.State_STATE_OPENING:
		t.counted, t.openingSince = false, began
	case enginepb.State_STATE_CLOSED:
		// The engine has restarted, perhaps with more memory.
		t.counted, t.outage.restUntil = false, time.Time{}
	case enginepb.State_STATE_SERVING:
		t.serving, t.counted, t.outage = true, false, outage{}
		// A drive that serves again must not be left out when another fails, or the store would lack two.
		for _, drive := range status.GetDrives() {
			if drive.GetInUse() && t.isBad(drive.GetPath()) {
				t.strikes[drive.GetPath()] = maxStrikes - 1
			}
		}
	case enginepb.State_STATE_FAILED:
		if t.counted {
			return
		}
		o := &t.outage
		if o.since.IsZero() {
			o.since, o.stopped = now, t.serving
		}
		storeStrikes := &o.openStrikes
		if t.serving {
			storeStrikes = &t.storeStrikes
		}
		t.serving, t.counted = false, true
		o.cause, o.salvage, o.drive = status.GetError(), status.GetSalvage(), status.GetFailedDrive()
		if o.full = ""; status.GetOutOfSpace() {
			// The drive is sound, so this is no strike.
			o.full, o.fullAt, o.drive = o.drive, now, ""
		}
		if took := now.Sub(began); took > longOpen && o.drive == "" && o.salvage == enginepb.Salvage_SALVAGE_NONE {
			o.restUntil = now.Add(openRest * took)
		}
		if o.drive != "" {
			t.strike(o.drive)
			// A drive that fails under SPDK's driver is tried under the kernel's before it is given up.
			o.struckOut = o.struckOut || t.isBad(o.drive) && hardware.VFIOAddress(o.drive) == ""
		}
		if o.salvage == enginepb.Salvage_SALVAGE_START_AFRESH {
			if *storeStrikes++; t.storeStrikes+o.openStrikes < maxStrikes {
				o.salvage = enginepb.Salvage_SALVAGE_NONE
			}
		}
	default:
		t.counted = false
	}
}

// reopened notes that the engine has taken an Open, so the next failure that it shows is a new one.
func (t *failureTracker) reopened() { t.counted = false }

// discarded notes that the engine is allowed to make a new store.
func (t *failureTracker) discarded() { t.storeStrikes, t.outage.openStrikes = 0, 0 }

func (t *failureTracker) strike(path string) { t.strikes[path]++ }

func (t *failureTracker) forgive(path string) { delete(t.strikes, path) }

func (t *failureTracker) isBad(drive string) bool { return t.strikes[drive] >= maxStrikes }

// noteDrive clears a path's strikes when another drive appears there.
func (t *failureTracker) noteDrive(path, identity string) {
	if before, known := t.identities[path]; known && before != identity {
		t.forgive(path)
	}
	t.identities[path] = identity
}

func (t *failureTracker) outageAge(now time.Time) time.Duration { return now.Sub(t.outage.since) }

// announce returns the outage's cause, and whether an event with this reason is still to be sent.
func (t *failureTracker) announce(reason string) (cause string, isNew bool) {
	isNew, t.outage.announced = t.outage.announced != reason, reason
	return t.outage.cause, isNew
}

// advise says whether to salvage if the maps allow it, and otherwise whether to put off the next Open.
func (t *failureTracker) advise(target *claim.Target, now time.Time) (salvage, wait bool) {
	if !target.Replaceable || t.outage.salvage == enginepb.Salvage_SALVAGE_NONE && !t.outage.struckOut {
		return false, false
	}
	age := now.Sub(t.outage.since)
	return age >= salvageGrace, t.outage.stopped && age < evictionWait
}

// awaitsSpace keeps a store shut while it would only stop again, which would pause the other nodes' I/O each time.
func (t *failureTracker) awaitsSpace(plan *claim.Plan, now time.Time) bool {
	o := &t.outage
	return o.full != "" && (now.Sub(o.fullAt) < spaceRetry ||
		slices.ContainsFunc(plan.Findings, func(f claim.Finding) bool { return f.EnginePath() == o.full && f.LacksSpace() }))
}

// complete leaves bad drives out of an Open, and returns them. If allowed, it lets the engine give up data.
func (t *failureTracker) complete(open *enginepb.Open, allowed bool) (omitted []string) {
	var found []string
	var sound []*enginepb.DriveSpec
	for _, drive := range open.GetDrives() {
		if found = append(found, drive.GetPath()); t.isBad(drive.GetPath()) {
			omitted = append(omitted, drive.GetPath())
		} else {
			sound = append(sound, drive)
		}
	}
	// A drive that has come back may be all that the store lacked.
	if allowed && slices.Equal(found, t.found) {
		open.Salvage = t.outage.salvage
	}
	t.found = found
	// The store may not need the drive that has just failed. If it does, the next Open has it again.
	mayOpen := t.isBad(t.outage.drive) && slices.ContainsFunc(sound, func(d *enginepb.DriveSpec) bool { return !d.GetBlank() })
	if !allowed && !mayOpen {
		return nil
	}
	open.Drives = sound
	return omitted
}

// isResting is true for a while after a long open has failed, so that the drives are not worn by one try after another.
func (t *failureTracker) isResting(now time.Time) bool { return now.Before(t.outage.restUntil) }
