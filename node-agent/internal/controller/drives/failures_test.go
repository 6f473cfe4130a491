package drives

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

func TestADriveIsGivenUpAtItsSecondErrorAndAfterTheGrace(t *testing.T) {
	s, now := newFailureTracker(), time.Unix(0, 0)
	serving := &enginepb.Status{State: enginepb.State_STATE_SERVING}
	failed := &enginepb.Status{State: enginepb.State_STATE_FAILED, FailedDrive: "/dev/a"}
	advice := func(replaceable bool, after time.Duration) [2]bool {
		salvage, wait := s.advise(&claim.Target{Replaceable: replaceable}, now.Add(after))
		return [2]bool{salvage, wait}
	}

	for _, status := range []*enginepb.Status{serving, failed, failed} {
		s.observe(status, now)
	}
	require.Equal(t, [2]bool{false, false}, advice(true, time.Hour), "one error, seen twice")

	now = now.Add(time.Hour)
	s.observe(serving, now)
	s.observe(failed, now)
	require.Equal(t, [2]bool{false, true}, advice(true, 0))
	require.Equal(t, [2]bool{true, true}, advice(true, salvageGrace))
	require.Equal(t, [2]bool{true, false}, advice(true, evictionWait))
	require.Equal(t, [2]bool{false, false}, advice(false, salvageGrace), "an only copy is opened again at once")
}

// fail is an Open that ends in a failure.
func (t *failureTracker) fail(drive string, salvage enginepb.Salvage) {
	t.reopened()
	t.observe(&enginepb.Status{State: enginepb.State_STATE_FAILED, FailedDrive: drive, Salvage: salvage}, time.Unix(1, 0))
}

// offer returns what an Open keeps of the drives, of which "blank" is blank.
func (t *failureTracker) offer(allowed bool, paths ...string) (kept []string, salvage enginepb.Salvage) {
	open := &enginepb.Open{}
	for _, path := range paths {
		open.Drives = append(open.Drives, &enginepb.DriveSpec{Path: path, Blank: path == "blank"})
	}
	t.complete(open, allowed)
	for _, drive := range open.GetDrives() {
		kept = append(kept, drive.GetPath())
	}
	return kept, open.GetSalvage()
}

func TestBadDrivesAreLeftOut(t *testing.T) {
	s := failureTracker{strikes: map[string]int{"a": maxStrikes, "b": maxStrikes}}
	s.fail("a", enginepb.Salvage_SALVAGE_NONE)
	kept, _ := s.offer(true, "a", "b", "c")
	require.Equal(t, []string{"c"}, kept, "all of them at once")

	kept, salvage := s.offer(false, "a", "c")
	require.Equal(t, []string{"c"}, kept, "a store that is needed may open without it")
	require.Equal(t, enginepb.Salvage_SALVAGE_NONE, salvage)
	kept, _ = s.offer(false, "a", "blank")
	require.Equal(t, []string{"a", "blank"}, kept, "that would make a new store")

	s.fail("", enginepb.Salvage_SALVAGE_WITHOUT_MISSING_DRIVES)
	kept, _ = s.offer(false, "a", "c")
	require.Equal(t, []string{"a", "c"}, kept, "the store does need it")
}

func TestAStoreIsDiscardedOnlyAfterASecondFailureOnTheSameDrives(t *testing.T) {
	s := newFailureTracker()
	try := func(paths ...string) enginepb.Salvage {
		s.fail("", enginepb.Salvage_SALVAGE_START_AFRESH)
		_, salvage := s.offer(true, paths...)
		return salvage
	}
	s.offer(false, "a")
	require.Equal(t, enginepb.Salvage_SALVAGE_NONE, try("a"), "one read may have failed")
	require.Equal(t, enginepb.Salvage_SALVAGE_NONE, try("a", "cache"), "a drive has come back")
	require.Equal(t, enginepb.Salvage_SALVAGE_START_AFRESH, try("a", "cache"))
}

func TestALackOfSpaceIsNoStrike(t *testing.T) {
	s, now, plan := newFailureTracker(), time.Unix(0, 0), &claim.Plan{}
	for range 2 * maxStrikes {
		s.observe(&enginepb.Status{State: enginepb.State_STATE_OPENING}, now)
		s.observe(&enginepb.Status{State: enginepb.State_STATE_FAILED, FailedDrive: "a", OutOfSpace: true}, now)
		require.True(t, s.awaitsSpace(plan, now))
		now = now.Add(spaceRetry)
		require.False(t, s.awaitsSpace(plan, now), "a thin pool is tried again")
	}
	salvage, _ := s.advise(&claim.Target{Replaceable: true}, now.Add(time.Hour))
	require.False(t, salvage)
	kept, _ := s.offer(true, "a", "b")
	require.Equal(t, []string{"a", "b"}, kept)
}

func TestALongOpenThatFailsIsNotRepeatedAtOnce(t *testing.T) {
	start := time.Now()
	failAfter := func(took time.Duration) *failureTracker {
		tracker := newFailureTracker()
		for _, at := range []time.Duration{0, took / 2} {
			tracker.observe(&enginepb.Status{State: enginepb.State_STATE_OPENING}, start.Add(at))
		}
		tracker.observe(&enginepb.Status{State: enginepb.State_STATE_FAILED}, start.Add(took))
		return tracker
	}
	require.False(t, failAfter(time.Second).isResting(start.Add(time.Second)))
	tracker := failAfter(time.Minute)
	require.True(t, tracker.isResting(start.Add(4*time.Minute)))
	require.False(t, tracker.isResting(start.Add(5*time.Minute)))
	tracker.observe(&enginepb.Status{State: enginepb.State_STATE_CLOSED}, start.Add(2*time.Minute))
	require.False(t, tracker.isResting(start.Add(2*time.Minute)))
}

// serve is an Open that succeeds on these drives.
func (t *failureTracker) serve(paths ...string) {
	status := &enginepb.Status{State: enginepb.State_STATE_SERVING}
	for _, path := range paths {
		status.Drives = append(status.Drives, &enginepb.DriveStatus{Path: path, InUse: true})
	}
	t.observe(status, time.Unix(1, 0))
}

func TestAStoreThatOpensButStopsAgainIsDiscarded(t *testing.T) {
	s := newFailureTracker()
	// A drive that was late at the start must not count against the store afterwards.
	for range maxStrikes {
		s.fail("", enginepb.Salvage_SALVAGE_START_AFRESH)
	}
	s.offer(false, "a", "b")
	for _, want := range []enginepb.Salvage{enginepb.Salvage_SALVAGE_NONE, enginepb.Salvage_SALVAGE_START_AFRESH} {
		s.serve("a", "b")
		s.fail("", enginepb.Salvage_SALVAGE_START_AFRESH)
		_, salvage := s.offer(true, "a", "b")
		require.Equal(t, want, salvage)
	}
}

func TestADriveThatServesAgainIsNotLeftOutWithAnother(t *testing.T) {
	s := newFailureTracker()
	for range maxStrikes {
		s.fail("a", enginepb.Salvage_SALVAGE_NONE)
		s.fail("unused", enginepb.Salvage_SALVAGE_NONE)
	}
	s.serve("a", "b", "c")
	for range maxStrikes {
		s.fail("b", enginepb.Salvage_SALVAGE_NONE)
	}
	kept, _ := s.offer(true, "a", "b", "c", "unused")
	require.Equal(t, []string{"a", "c"}, kept)

	s.fail("a", enginepb.Salvage_SALVAGE_NONE)
	require.True(t, s.isBad("a"), "one more error is enough")
}
