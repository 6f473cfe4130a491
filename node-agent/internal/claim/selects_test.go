package claim

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func volume(f Finding) Finding {
	f.VolumeKind, f.Serial, f.HasID = "an EBS volume", "vol-"+f.Path, true
	return f
}

func partition(disk string, f Finding) Finding {
	f.Type, f.Disk = v1alpha1.DrivePartition, disk
	return f
}

func suspect(f Finding) Finding {
	f.Suspect = "a signature of linux_raid_member"
	return f
}

func opened(plan *Plan) string {
	var paths []string
	for _, drive := range plan.Open {
		paths = append(paths, drive.GetPath())
	}
	return strings.Join(paths, " ")
}

func TestADriveThatMayBeAnothersIsTakenOnlyByName(t *testing.T) {
	type selector = v1alpha1.DriveSelector
	boot := func() []Finding {
		return []Finding{
			partition("a", found("a1", v1alpha1.ReasonInUse)), partition("a", blank("a2")), partition("b", blank("b1")), partition("b", blank("b2")),
		}
	}
	for name, c := range map[string]struct {
		selector selector
		findings []Finding
		open     string
		refusals int
	}{
		"a blank volume": {selector{Model: "*"}, []Finding{blank("local"), volume(blank("pods"))}, "local", 0},
		"a formatted one holds nothing up, and no one is told to wipe it": {
			selector{Model: "*"}, []Finding{blank("local"), volume(found("pods", v1alpha1.ReasonHoldsData))}, "local", 0,
		},
		"one that is named":     {selector{Serial: "vol-mine"}, []Finding{volume(blank("mine")), volume(blank("pods"))}, "mine", 0},
		"one that was claimed":  {selector{Model: "*"}, []Finding{volume(ours("mine")), volume(blank("pods"))}, "mine", 0},
		"one to adopt is named": {selector{Model: "*"}, []Finding{volume(labelled("old", "theirs", "n", 7))}, "", 1},
		"the boot disk":         {selector{Path: "*"}, boot(), "b1 b2", 0},
		"its partition by name": {selector{Path: "a2"}, boot(), "a2", 0},
		"beside Orlop's own":    {selector{Path: "b?"}, []Finding{partition("b", ours("b1")), partition("b", blank("b2"))}, "b1 b2", 0},
	} {
		t.Run(name, func(t *testing.T) {
			plan := Decide(Target{ClusterID: "ours", Node: "n", Selection: v1alpha1.DriveSelection{Capacity: []selector{c.selector}}}, c.findings)
			require.Equal(t, c.open, opened(plan))
			require.Len(t, plan.Refusals, c.refusals)
			require.Empty(t, plan.Unmatched)
		})
	}
}

func TestANodeWithOnlyVolumesSaysHowToNameThem(t *testing.T) {
	plan := Decide(target(), []Finding{volume(blank("fast")), volume(blank("big")), volume(blank("other"))})
	require.Empty(t, plan.Open)
	require.Equal(t, v1alpha1.ReasonNoDrives, plan.Hold.Reason)
	require.Contains(t, plan.Hold.Message, `big is blank, but it is an EBS volume`)
	require.Contains(t, plan.Hold.Message, `{serial: "vol-big"}`)
	require.NotContains(t, plan.Hold.Message, "vol-other")
	for _, f := range plan.Findings {
		require.Equal(t, v1alpha1.ReasonNotNamed, f.Reason)
	}
}

func TestASuspectSignatureOutranksOnlyAStoreThatNoMapHas(t *testing.T) {
	for name, c := range map[string]struct {
		target func(*Target)
		want   string
	}{
		"the only copy":                  {member, v1alpha1.ReasonClaimed},
		"one of several copies":          {replaceable, v1alpha1.ReasonClaimed},
		"the map is lost, or is adopted": {func(t *Target) { t.Formed = true }, v1alpha1.ReasonClaimed},
		"the node has left":              {outsider, v1alpha1.ReasonHoldsData},
	} {
		wanted := target()
		c.target(&wanted)
		plan := Decide(wanted, []Finding{suspect(ours("big"))})
		require.Equal(t, c.want, plan.Findings[0].Reason, name)
		require.Equal(t, c.want == v1alpha1.ReasonClaimed, len(plan.Open) > 0, name)
	}
}
