package agent

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

func TestOnlyAStoreThatTheMapHasDroppedIsExpendable(t *testing.T) {
	shardMap := v1alpha1.ShardMap{Spec: v1alpha1.ShardMapSpec{
		ClusterID: "ours", ReplicationFactor: 3, Version: 7,
		Members: []v1alpha1.Member{{Store: "in"}, {Store: "out"}}, Shards: []v1alpha1.Shard{{InSync: []v1alpha1.ID{"in"}}},
	}}
	maps := []v1alpha1.ShardMap{shardMap}
	require.True(t, isExpendable("out", "ours", nil, maps))
	require.True(t, isExpendable("out", "ours", map[uint32]uint64{3: 7}, maps))
	require.False(t, isExpendable("out", "ours", map[uint32]uint64{3: 8}, maps), "the map is from a backup")
	require.False(t, isExpendable("out", "ours", map[uint32]uint64{3: 7, 1: 1}, maps), "a map is missing")
	require.False(t, isExpendable("in", "ours", nil, maps))
	require.False(t, isExpendable("unknown", "ours", nil, maps), "the map may be from a backup")
	require.False(t, isExpendable("out", "another", nil, maps))
	require.False(t, isExpendable("out", "ours", nil, nil))
}

func TestADriveIsGivenUpAtItsSecondErrorAndAfterTheGrace(t *testing.T) {
	s, now := salvager{strikes: map[string]int{}}, time.Unix(0, 0)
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
	require.Equal(t, [2]bool{true, false}, advice(true, evictionPatience))
	require.Equal(t, [2]bool{false, false}, advice(false, salvageGrace), "an only copy is opened again at once")
}

// fail is an Open that ends in a failure.
func (s *salvager) fail(drive string, salvage enginepb.Salvage) {
	s.counted = false
	s.observe(&enginepb.Status{State: enginepb.State_STATE_FAILED, FailedDrive: drive, Salvage: salvage}, time.Unix(1, 0))
}

// offer returns what an Open keeps of the drives, of which "blank" is blank.
func (s *salvager) offer(allowed bool, paths ...string) (kept []string, salvage enginepb.Salvage) {
	open := &enginepb.Open{}
	for _, path := range paths {
		open.Drives = append(open.Drives, &enginepb.DriveSpec{Path: path, Blank: path == "blank"})
	}
	s.complete(open, allowed)
	for _, drive := range open.GetDrives() {
		kept = append(kept, drive.GetPath())
	}
	return kept, open.GetSalvage()
}

func TestBadDrivesAreLeftOut(t *testing.T) {
	s := salvager{strikes: map[string]int{"a": maxStrikes, "b": maxStrikes}}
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
	s := salvager{strikes: map[string]int{}}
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

func TestAPinnedVolumeKeepsItsStoreUntilItsDeleteIsOrdered(t *testing.T) {
	store := v1alpha1.NewID(1)
	volume := &v1alpha1.Volume{Spec: v1alpha1.VolumeSpec{ID: v1alpha1.NewID(1000), Pinned: &v1alpha1.Member{Store: store}}}
	ids, volumes := []v1alpha1.ID{volume.Spec.ID}, []*v1alpha1.Volume{volume}
	require.False(t, allDeleted(ids, nil))
	for _, volume.Spec.DeleteData = range []bool{false, true} {
		target := claim.Target{Store: store, Replaceable: true}
		target.Pin(volumes)
		require.Equal(t, volume.Spec.DeleteData, target.Replaceable)
		require.Equal(t, volume.Spec.DeleteData, allDeleted(ids, volumes))
	}
}

func TestANewStoreLeavesOutDrainedAndFailingDrives(t *testing.T) {
	plan := &claim.Plan{Findings: []claim.Finding{{Drain: true}, {Ailment: "it is unreliable"}, {}}}
	var specs []*enginepb.DriveSpec
	for i, path := range []string{"drained", "failing", "sound"} {
		plan.Findings[i].LocalPath = path
		specs = append(specs, &enginepb.DriveSpec{Path: path, Role: enginepb.Role_ROLE_CAPACITY})
	}
	require.Equal(t, specs[2:], withoutLeaving(specs, plan))
	require.Equal(t, specs[:2], withoutLeaving(specs[:2], plan), "a store needs one")
}

func TestADriveThatIsWipedAndAddedAgainHasNoStrikes(t *testing.T) {
	engine := &mockEngine{socket: t.TempDir() + "/s", status: &enginepb.Status{}}
	engine.start(t)
	defer engine.stop()
	plan := &claim.Plan{Findings: make([]claim.Finding, 1), Open: []*enginepb.DriveSpec{{Path: "a", Blank: true}}}
	plan.Findings[0].LocalPath = "a"
	a := adder{engine: engineclient.New(engine.socket), tried: map[string]string{}, strikes: map[string]int{"a": maxStrikes, "b": 1}}
	_, err := a.add(t.Context(), plan)
	require.NoError(t, err)
	require.Equal(t, map[string]int{"b": 1}, a.strikes)
}

func TestALackOfSpaceIsNoStrike(t *testing.T) {
	s, now, plan := salvager{strikes: map[string]int{}}, time.Unix(0, 0), &claim.Plan{}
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
