// Package claim decides which drives a node's store is opened or made on. It does no I/O.
//
// Two rules keep data safe. A drive is offered as blank only if it was found blank and is selected,
// and by name if it may be someone else's all the same.
// And no store is made in place of one that has a shard's only in-sync copy, so a node whose drives
// are late or wiped is then reported instead of starting afresh.
package claim

import (
	"cmp"
	"fmt"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
)

// Finding is a drive, with either its Orlop label or a verdict on what else it holds.
type Finding struct {
	blockdev.Drive
	blockdev.Verdict
	Label *enginepb.DriveLabel
	// A signature on a labelled drive that may be newer than the label, or may be a volume's data.
	Suspect string
	// It has the label of the store that is serving, and that store does not use it.
	GivenUp bool
	// Its Drive orders a drain.
	Drain bool
	// Nil where the drive does not say.
	Health *v1alpha1.DriveHealth
	// How it is failing, as the rest of a sentence. Such a drive is drained, and never added.
	Ailment string
	// Whether its LED is lit, where that was asked for.
	Located *blockdev.Verdict
	// Why the serving store has not taken it, where that was tried.
	NotAdded string
	// Why it stays with the kernel's driver although SPDK's is asked for, as the rest of a sentence.
	NotVFIO string
	// Set by Decide.
	Role          v1alpha1.Role
	PickedBecause string
	// How that drain stands, once the engine has been told.
	Progress     blockdev.Verdict
	BytesToDrain int64

	// Why only its name selects it.
	doubt string
}

// Leaves is true for a drive that should be out of the store.
func (f *Finding) Leaves() bool { return f.Drain || f.Ailment != "" }

// Usable is the truth of the drive's Usable condition.
func (f *Finding) Usable() bool {
	return f.Reason == v1alpha1.ReasonBlank || f.Reason == v1alpha1.ReasonClaimed
}

// Plan is the outcome for a node.
type Plan struct {
	Target Target
	// Each has a verdict.
	Findings []Finding
	// The store that the node should have, if any.
	Store v1alpha1.ID
	// The drives to open. When there are none, Hold says why.
	Open []*enginepb.DriveSpec
	Hold blockdev.Verdict
	// Why selected drives are not used.
	Refusals []blockdev.Verdict
	// The selectors that match nothing.
	Unmatched []string
	// The store has no cache drive that is to stay, so the write log should move to a blank one.
	WantsCache bool

	// Why blank drives that the selectors match are not selected.
	passedOver []string
}

// Finding is the drive that the engine knows by this path.
func (p *Plan) Finding(path string) *Finding {
	return &p.Findings[slices.IndexFunc(p.Findings, func(f Finding) bool { return f.EnginePath() == path })]
}

// AwaitsOrder is true if an Open would begin a conversion that nobody has ordered. One that has begun may go on.
func (p *Plan) AwaitsOrder() bool {
	var newest uint32
	for i := range p.Findings {
		if f := &p.Findings[i]; f.Reason == v1alpha1.ReasonClaimed {
			newest = max(newest, f.Label.GetFormatVersion())
		}
	}
	return !p.Target.MayConvert && newest > 0 && newest < v1alpha1.DriveFormat
}

// Decide makes the plan. It completes the findings in place.
func Decide(target Target, findings []Finding) *Plan {
	p := &Plan{Target: target, Findings: findings, WantsCache: true}
	p.dropOldLabels()
	p.noteDoubts()
	p.assignRoles()
	p.passOver()
	p.Store = p.judgeLabels()

	var claimed, blank []*enginepb.DriveSpec
	// A drive that the node is using, such as its boot disk, is not one that somebody meant to wipe.
	fixable := false
	for i := range findings {
		switch f := &findings[i]; {
		case f.Reason == v1alpha1.ReasonClaimed:
			claimed = append(claimed, &enginepb.DriveSpec{Path: f.EnginePath(), Role: f.Label.GetRole(), Rotational: f.Rotational})
			p.WantsCache = p.WantsCache && (f.Role != v1alpha1.RoleCache || f.Leaves())
			if f.NotVFIO != "" {
				p.refuse(f.Verdictf("NoVFIO", "stays with the kernel's driver, because %s.", f.NotVFIO))
			}
			if f.Ailment != "" {
				p.refuse(f.Verdictf(v1alpha1.ReasonFailing, "is failing: %s. Replace it when its Drive is Drained, which says what that waits for.", f.Ailment))
			}
		case f.Ailment != "" && (f.GivenUp || f.Reason == v1alpha1.ReasonBlank):
			if f.Verdict = f.Verdictf(v1alpha1.ReasonDrained, "is failing: %s. It holds nothing that is needed. Replace it.", f.Ailment); f.Role != "" {
				p.refuse(blockdev.Verdict{Reason: v1alpha1.ReasonFailing, Message: f.Message})
			}
		case f.Drain && (f.GivenUp || f.Reason == v1alpha1.ReasonBlank):
			f.Verdict = f.Verdictf(v1alpha1.ReasonDrained, "holds nothing that is needed, and can be removed. To use it again, wipe it and unset its spec.drain.")
		case f.Role == "":
		case f.Reason == v1alpha1.ReasonBlank:
			blank = append(blank, &enginepb.DriveSpec{Path: f.EnginePath(), Role: engineRoles[f.Role], Blank: true, Rotational: f.Rotational})
		default:
			p.refuse(f.Verdict)
			fixable = fixable || f.Type == v1alpha1.DriveFile || f.Reason != v1alpha1.ReasonInUse && f.Reason != v1alpha1.ReasonUnsuitable
		}
	}
	has := func(role enginepb.Role) bool {
		return slices.ContainsFunc(blank, func(d *enginepb.DriveSpec) bool { return d.GetRole() == role })
	}

	switch {
	case target.Replaceable && target.Store == "" && len(target.Selection.Capacity) == 0:
		p.holdWithoutDrives()
	case len(claimed) > 0 && target.Formed && !target.Replaceable && target.Store == "":
		// Nothing is formatted while the map is not known.
		p.Open = claimed
	case len(claimed) > 0:
		// The engine adds the blank ones, or finishes a format that was cut short.
		p.Open = slices.Concat(claimed, blank)
	case p.Store != "":
		p.hold(v1alpha1.ReasonStoreMissing, ": store %s, which may hold the only current copy of some data, is on none of its drives. Nothing was formatted. Put those drives back, or delete the volumes that are pinned to it if it is needed only for them. To start the whole cluster afresh instead, see docs/removal.md.", p.Store)
	case target.Formed && !target.Replaceable || !has(enginepb.Role_ROLE_CAPACITY):
		p.holdWithoutDrives()
	case fixable:
		p.hold(v1alpha1.ReasonDrivesIncomplete, " makes no store while a selected drive is refused, because the first drives set its layout.")
	case slices.ContainsFunc(target.Selection.Cache, func(s v1alpha1.DriveSelector) bool { return !s.Auto }) && !has(enginepb.Role_ROLE_CACHE):
		p.hold(v1alpha1.ReasonDrivesIncomplete, ": no usable drive matches the cache selectors. Correct them, or give the node an entry in spec.nodeOverrides with no cache.")
	default:
		p.Open = blank
	}

	if len(claimed) > 0 {
		for i := range findings {
			if f := &findings[i]; f.Role != "" && f.Reason == v1alpha1.ReasonBlank {
				p.judgeLate(f)
			}
		}
	}
	return p
}

// judgeLate is for a blank drive that is selected on a node with a store.
func (p *Plan) judgeLate(f *Finding) {
	switch {
	case f.Role == v1alpha1.RoleCache && !p.WantsCache:
		f.Verdict = f.Verdictf(f.Reason, "is blank, and stands by. The write log moves to it when the node's cache drives are drained or fail.")
	case f.NotAdded != "":
		f.Verdict = f.Verdictf(f.Reason, "is blank, and was not added to the node's store, because %s. To try again, delete the node's orlop-node-agent pod.", f.NotAdded)
		p.refuse(blockdev.Verdict{Reason: "NotAdded", Message: f.Message})
	}
}

// Postpone tells why a blank file is not added yet.
func (p *Plan) Postpone(f *Finding) {
	f.Verdict = f.Verdictf(f.Reason, "is blank, and is not added to the node's store while its filesystem is full. Free space there, or enlarge it.")
	p.refuse(blockdev.Verdict{Reason: "NotAdded", Message: f.Message})
}

var engineRoles = map[v1alpha1.Role]enginepb.Role{
	v1alpha1.RoleCache: enginepb.Role_ROLE_CACHE, v1alpha1.RoleCapacity: enginepb.Role_ROLE_CAPACITY,
}

// dropOldLabels lets a suspect signature outrank a label of this node's whose store no map has. In a store that
// may count, it is taken for a volume's data, since whoever can write to a volume could otherwise take drives away.
func (p *Plan) dropOldLabels() {
	t := &p.Target
	for i := range p.Findings {
		f := &p.Findings[i]
		if f.Suspect != "" && t.owns(f.Label) && t.Replaceable && !t.Discarded && v1alpha1.NewID(f.Label.GetStore()) != t.Store {
			f.Label, f.Verdict = nil, f.Reused(f.Suspect)
		}
	}
}

// judgeLabels gives each labelled drive its verdict, and returns the store that the node should have.
// A drive of that store stays in it, whatever the selectors say now.
func (p *Plan) judgeLabels() v1alpha1.ID {
	wanted := cmp.Or(p.Target.Store, p.Target.LastStore)
	store := wanted
	// A cloned machine has the original's state folder too, which names the store on the cloned drives.
	present := slices.ContainsFunc(p.Findings, func(f Finding) bool { return p.Target.owns(f.Label) && v1alpha1.NewID(f.Label.GetStore()) == store })
	if (p.Target.Replaceable || p.Target.Store == "") && !present {
		store = ""
	}
	for _, f := range p.Findings {
		if labelled := v1alpha1.NewID(f.Label.GetStore()); p.Target.Discarded && p.Target.owns(f.Label) && labelled != wanted {
			store = labelled
		}
	}
	// The first label decides then, and it may be an old store's.
	isGuess := store == ""
	for i := range p.Findings {
		f := &p.Findings[i]
		if f.Label == nil {
			continue
		}
		labelled := v1alpha1.NewID(f.Label.GetStore())
		switch {
		case f.Label.GetCluster() == "":
			f.Verdict = f.Verdictf(v1alpha1.ReasonHoldsData,
				"has an Orlop label that is damaged, or of a newer format (%d) than this release reads. Upgrade Orlop. %s", f.Label.GetFormatVersion(), f.WipeAdvice())
		case f.Label.GetCluster() != p.Target.ClusterID:
			f.Verdict = f.Verdictf(v1alpha1.ReasonOtherCluster, "holds the data of another Orlop cluster, %s. To bring that cluster back, set spec.adopt to its id. Otherwise: %s",
				f.Label.GetCluster(), f.WipeAdvice())
		case f.Label.GetNode() != p.Target.Node:
			f.Verdict = f.Verdictf(v1alpha1.ReasonOtherStore, "holds the data of node %q. If that node still serves from its own drives, this is a copy, as on a cloned machine: wipe it (%s). "+
				"If the drive was moved or this node was renamed, it may hold the only current copy of some data: put it back or restore that name, "+
				"and wipe it only once the cluster is Healthy without it.", f.Label.GetNode(), f.MakeBlank())
		case store != "" && store != labelled && isGuess:
			f.Verdict = f.Verdictf(v1alpha1.ReasonOtherStore, "holds store %s, but another drive holds store %s, and it is unknown which is current. "+
				"Wipe neither. Take out the drives of the store that was given up.", labelled, store)
		case store != "" && store != labelled:
			f.Verdict = f.Verdictf(v1alpha1.ReasonOtherStore, "holds store %s, but this node's store is %s. %s", labelled, store, f.WipeAdvice())
		case f.GivenUp:
			f.Verdict = f.Verdictf(v1alpha1.ReasonGivenUp, "was given up when it failed, was missing or was drained, and other drives have its data now. Replace it. If it is sound: %s", f.WipeAdvice())
		default:
			store, f.Role = labelled, v1alpha1.RoleCapacity
			if f.Label.GetRole() == enginepb.Role_ROLE_CACHE {
				f.Role = v1alpha1.RoleCache
			}
			f.Verdict = f.Verdictf(v1alpha1.ReasonClaimed, "is a %s drive of store %s.", f.Role, store)
		}
	}
	return store
}

func (p *Plan) refuse(verdict blockdev.Verdict) {
	verdict.Message = fmt.Sprintf("Node %q: %s", p.Target.Node, verdict.Message)
	p.Refusals = append(p.Refusals, verdict)
}

// hold takes the rest of a sentence that starts with the node, and adds the refusals so far.
func (p *Plan) hold(reason, format string, args ...any) {
	messages := []string{fmt.Sprintf("Node %q", p.Target.Node) + fmt.Sprintf(format, args...)}
	for _, refusal := range p.Refusals {
		messages = append(messages, refusal.Message)
	}
	if reason != v1alpha1.ReasonStoreMissing {
		messages = append(messages, p.passedOver...)
	}
	p.Hold = blockdev.Verdict{Reason: reason, Message: v1alpha1.JoinMessages(messages)}
}

func (p *Plan) holdWithoutDrives() {
	switch {
	case len(p.Target.Selection.Capacity) == 0:
		p.hold(v1alpha1.ReasonNoDrives, " stores nothing, because no drives are selected for it.")
	case len(p.Refusals)+len(p.passedOver) > 0 || p.Target.Formed && !p.Target.Replaceable:
		p.hold(v1alpha1.ReasonNoDrives, " has no usable capacity drive.")
	default:
		p.hold(v1alpha1.ReasonNoDrives, ": the capacity selectors match no drive, or only cache drives. Compare them with \"kubectl get drives -o wide\".")
	}
}
