package claim

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
)

// The selectors of these tests go by a drive's name: fast* for the cache, and big* for capacity.
func target() Target {
	return Target{ClusterID: "ours", Node: "n", Selection: v1alpha1.DriveSelection{
		Cache: []v1alpha1.DriveSelector{{Model: "fast*"}}, Capacity: []v1alpha1.DriveSelector{{Model: "*big*"}},
	}}
}

func found(name, reason string) Finding {
	drive := blockdev.Drive{Type: v1alpha1.DriveDisk, Path: name, LocalPath: name, Model: name}
	return Finding{Drive: drive, Verdict: drive.Verdictf(reason, "is %s.", reason)}
}

func blank(name string) Finding { return found(name, v1alpha1.ReasonBlank) }

func labelled(name, cluster, node string, store uint64) Finding {
	f := found(name, "")
	f.Label = &enginepb.DriveLabel{FormatVersion: 1, Cluster: cluster, Node: node, Store: store, Role: enginepb.Role_ROLE_CAPACITY}
	return f
}

func ours(name string) Finding { return labelled(name, "ours", "n", 7) }

func givenUp(name string) Finding {
	f := ours(name)
	f.GivenUp = true
	return f
}

func drained(f Finding) Finding {
	f.Drain = true
	return f
}

func notAdded(f Finding) Finding {
	f.NotAdded = "it is too small"
	return f
}

func member(t *Target)      { t.Formed, t.Store = true, v1alpha1.NewID(7) }
func outsider(t *Target)    { t.Formed, t.Replaceable = true, true }
func replaceable(t *Target) { member(t); t.Replaceable = true }

func TestDecide(t *testing.T) {
	for name, c := range map[string]struct {
		target   func(*Target)
		findings []Finding
		// The drives to open, with + after those that may be formatted.
		open          string
		hold, refusal string
	}{
		"a crash just after a store was discarded": {
			target:   func(t *Target) { replaceable(t); t.Discarded = true },
			findings: []Finding{ours("big-bad"), labelled("big", "ours", "n", 8)}, open: "big", refusal: "big-bad holds store",
		},
		"drained drives are not refused, and not formatted when wiped": {
			target: member, findings: []Finding{ours("big"), drained(givenUp("big-old")), drained(blank("big-wiped"))}, open: "big",
		},
		"a drive stays in the store until its drain has ended": {target: member, findings: []Finding{drained(ours("big"))}, open: "big"},
		"a crash just before a store was discarded":            {target: func(t *Target) { replaceable(t); t.Discarded = true }, findings: []Finding{ours("big")}, open: "big"},
		"first format":      {findings: []Finding{blank("fast"), blank("big"), blank("spare")}, open: "fast+ big+"},
		"no cache is asked": {target: func(t *Target) { t.Selection.Cache = nil }, findings: []Finding{blank("fast"), blank("big")}, open: "big+"},
		"the boot disk matches too": {
			findings: []Finding{blank("fast"), blank("big"), found("big-boot", v1alpha1.ReasonInUse)}, open: "fast+ big+", refusal: "big-boot is InUse",
		},
		"a selected drive holds data": {
			findings: []Finding{blank("fast"), blank("big"), found("big2", v1alpha1.ReasonHoldsData)},
			hold:     v1alpha1.ReasonDrivesIncomplete, refusal: `Node "n": big2 is HoldsData`,
		},
		"a selected drive is unreadable": {
			findings: []Finding{blank("fast"), blank("big"), found("big2", v1alpha1.ReasonUnreadable)},
			hold:     v1alpha1.ReasonDrivesIncomplete, refusal: "Unreadable",
		},
		"the cache selector matches nothing": {findings: []Finding{blank("big")}, hold: v1alpha1.ReasonDrivesIncomplete},
		"the only drive is the cache":        {findings: []Finding{blank("fast-big")}, hold: v1alpha1.ReasonNoDrives},
		"another cluster's drive": {
			findings: []Finding{blank("fast"), labelled("big", "theirs", "n", 7)}, hold: v1alpha1.ReasonNoDrives, refusal: "another Orlop cluster, theirs",
		},
		"another node's drive": {findings: []Finding{labelled("big", "ours", "m", 8)}, hold: v1alpha1.ReasonNoDrives, refusal: `the data of node "m"`},
		"a damaged label":      {findings: []Finding{labelled("big", "", "", 0)}, hold: v1alpha1.ReasonNoDrives, refusal: "damaged"},
		"a format cut short":   {findings: []Finding{ours("fast"), blank("big")}, open: "fast big+"},

		"reopening, whatever the selectors say":  {target: member, findings: []Finding{ours("renamed"), ours("big")}, open: "renamed big"},
		"a drive selected late":                  {target: member, findings: []Finding{ours("big"), blank("big2")}, open: "big big2+"},
		"a drive selected while the map is lost": {target: func(t *Target) { t.Formed = true }, findings: []Finding{ours("big"), blank("big2")}, open: "big"},
		"a drive that the store did not take": {
			target: member, findings: []Finding{ours("big"), notAdded(blank("big2"))}, open: "big big2+", refusal: "because it is too small",
		},
		"a drive that was given up": {target: member, findings: []Finding{ours("big"), givenUp("big2")}, open: "big", refusal: "big2 was given up"},
		"a wiped member":            {target: member, findings: []Finding{blank("fast"), blank("big")}, hold: v1alpha1.ReasonStoreMissing},
		"a member with another store": {
			target: member, findings: []Finding{labelled("big", "ours", "n", 9)}, hold: v1alpha1.ReasonStoreMissing, refusal: "holds store 0000000000000009",
		},
		"a late node":                            {target: outsider, findings: []Finding{blank("fast"), blank("big")}, open: "fast+ big+"},
		"a late node's format cut short":         {target: outsider, findings: []Finding{ours("fast"), blank("big")}, open: "fast big+"},
		"a wiped member with copies elsewhere":   {target: replaceable, findings: []Finding{blank("fast"), blank("big")}, open: "fast+ big+"},
		"its new store, before that is a member": {target: replaceable, findings: []Finding{labelled("big", "ours", "n", 9)}, open: "big"},
		"its old drives are back": {
			target: replaceable, findings: []Finding{labelled("big", "ours", "n", 9), ours("big2")}, open: "big2", refusal: "holds store 0000000000000009",
		},
		"a member that lost one drive": {target: replaceable, findings: []Finding{blank("fast"), ours("big")}, open: "big fast+"},
		"a wiped member with foreign data": {
			target: replaceable, findings: []Finding{blank("fast"), found("big", v1alpha1.ReasonHoldsData)}, hold: v1alpha1.ReasonNoDrives, refusal: "HoldsData",
		},
		"a member that is being drained": {
			target: func(t *Target) { replaceable(t); t.Selection = v1alpha1.DriveSelection{} }, findings: []Finding{ours("big")}, open: "big",
		},
		"a clone, with the original's state folder and an unselected drive left over": {
			target: replaceable, findings: []Finding{blank("fast"), blank("big"), labelled("spare", "ours", "m", 7)}, open: "fast+ big+",
		},
		"a late node with no drives": {target: outsider, findings: []Finding{blank("spare")}, hold: v1alpha1.ReasonNoDrives},
		"a late node that is excused": {
			target: func(t *Target) { outsider(t); t.Selection = v1alpha1.DriveSelection{} }, findings: []Finding{ours("big")}, hold: v1alpha1.ReasonNoDrives,
		},
	} {
		t.Run(name, func(t *testing.T) {
			wanted := target()
			if c.target != nil {
				c.target(&wanted)
			}
			plan := Decide(wanted, c.findings)
			var open []string
			for _, drive := range plan.Open {
				open = append(open, drive.GetPath()+map[bool]string{true: "+"}[drive.GetBlank()])
			}
			require.Equal(t, c.open, strings.Join(open, " "))
			require.Equal(t, c.hold, plan.Hold.Reason, plan.Hold.Message)
			if c.refusal == "" {
				require.Empty(t, plan.Refusals)
			} else {
				require.Len(t, plan.Refusals, 1)
				require.Contains(t, plan.Refusals[0].Message, c.refusal)
			}
		})
	}
}

func TestWithoutAMapTheLastStoreIsPreferred(t *testing.T) {
	for name, c := range map[string]struct {
		last          uint64
		discarded     bool
		open, refusal string
	}{
		"an old store's drive comes first": {last: 8, open: "big", refusal: "big-late holds store 0000000000000007, but this node's store"},
		"the last one was being replaced":  {last: 7, discarded: true, open: "big", refusal: "big-late holds store"},
		"no drive has the last one":        {last: 9, open: "big-late", refusal: "Wipe neither"},
	} {
		t.Run(name, func(t *testing.T) {
			wanted := target()
			wanted.Formed = true
			wanted.Prefer(v1alpha1.NewID(c.last), c.discarded)
			plan := Decide(wanted, []Finding{ours("big-late"), labelled("big", "ours", "n", 8), blank("big-new")})
			require.Len(t, plan.Open, 1, "nothing is formatted")
			require.Equal(t, c.open, plan.Open[0].GetPath())
			require.Contains(t, plan.Refusals[0].Message, c.refusal)
		})
	}
}

func TestANodesPlaceInTheMap(t *testing.T) {
	type ids = []v1alpha1.ID
	for name, c := range map[string]struct {
		homes, inSync ids
		want          Target
	}{
		"another copy is in sync": {ids{"old", "peer"}, ids{"old", "peer"}, Target{Store: "old", Replaceable: true, InSync: true}},
		"the plan has moved on":   {ids{"new", "peer"}, ids{"peer"}, Target{Store: "new", Replaceable: true}},
		"it has the only copy":    {ids{"new", "peer"}, ids{"old"}, Target{Store: "old", InSync: true}},
	} {
		got := Target{Node: "n"}
		got.Place([]v1alpha1.ShardMap{{Spec: v1alpha1.ShardMapSpec{
			Members: []v1alpha1.Member{{Store: "peer", Node: "m"}, {Store: "old", Node: "n"}, {Store: "new", Node: "n"}},
			Plan:    v1alpha1.Plan{Shards: []v1alpha1.PlannedShard{{Homes: c.homes}}}, Shards: []v1alpha1.Shard{{InSync: c.inSync}},
		}}})
		c.want.Node = "n"
		require.Equal(t, c.want, got, name)
	}
}

func TestACacheDriveIsWantedOnlyWhenNoneStays(t *testing.T) {
	wanted := target()
	member(&wanted)
	cache := func(drain bool) Finding {
		f := ours("fast")
		f.Label.Role, f.Drain = enginepb.Role_ROLE_CACHE, drain
		return f
	}
	standingBy := Decide(wanted, []Finding{blank("fast2"), cache(false), ours("big")})
	require.False(t, standingBy.WantsCache)
	require.Contains(t, standingBy.Findings[0].Message, "stands by")
	require.Empty(t, standingBy.Refusals)
	require.True(t, Decide(wanted, []Finding{blank("fast2"), cache(true), ours("big")}).WantsCache)
	require.True(t, Decide(wanted, []Finding{blank("fast2"), ours("big")}).WantsCache)
}

func TestUnmatchedSelectorsAreNamed(t *testing.T) {
	wanted := target()
	wanted.Selection.Capacity = append(wanted.Selection.Capacity, v1alpha1.DriveSelector{Model: "typo"})
	require.Equal(t, []string{"cache[0]", "capacity[1]"}, Decide(wanted, []Finding{ours("big")}).Unmatched)
}

func TestOnlySelectedBlankDrivesAreEverFormatted(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	formats := 0
	for range 3000 {
		wanted := target()
		[]func(*Target){member, outsider, replaceable, func(t *Target) { t.Formed = true }, func(*Target) {}}[random.IntN(5)](&wanted)
		var findings []Finding
		var formattable, own []string
		for _, name := range []string{"fast", "big", "big2", "spare"} {
			kinds := []Finding{
				blank(name), ours(name), labelled(name, "ours", "m", 8), labelled(name, "theirs", "n", 7), labelled(name, "", "", 0),
				found(name, v1alpha1.ReasonHoldsData), found(name, v1alpha1.ReasonInUse), found(name, v1alpha1.ReasonUnreadable),
			}
			kind := max(0, random.IntN(len(kinds)+3)-3)
			findings = append(findings, kinds[kind])
			if kind == 0 && name != "spare" && (!wanted.Formed || wanted.Replaceable || wanted.Store != "") {
				formattable = append(formattable, name)
			} else if kind == 1 {
				own = append(own, name)
			}
		}
		plan := Decide(wanted, findings)
		require.NotEqual(t, len(plan.Open) > 0, plan.Hold.Reason != "", "a plan opens drives, or says why not")
		if wanted.Store != "" && !wanted.Replaceable && len(own) == 0 {
			require.Empty(t, plan.Open, "no store takes the place of an only copy")
		}
		for _, drive := range plan.Open {
			allowed := own
			if drive.GetBlank() {
				allowed = formattable
				formats++
			}
			require.True(t, slices.Contains(allowed, drive.GetPath()), "%v in %+v", drive, plan)
		}
	}
	require.Greater(t, formats, 100)
}
