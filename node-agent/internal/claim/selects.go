package claim

import (
	"slices"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/blockdev"
)

// noteDoubts finds the drives that only their name selects. One with a label is Orlop's, however it was selected.
func (p *Plan) noteDoubts() {
	var others []blockdev.Drive
	for _, f := range p.Findings {
		if f.Label == nil && f.Reason != v1alpha1.ReasonBlank {
			others = append(others, f.Drive)
		}
	}
	for i := range p.Findings {
		if f := &p.Findings[i]; f.Label == nil {
			f.doubt = f.Doubt(others)
		}
	}
}

func (f *Finding) isSelectedBy(s v1alpha1.DriveSelector) bool {
	return f.Matches(s) && (f.doubt == "" || f.IsNamedBy(s))
}

// passOver tells of each blank drive that needs a name and has none. That is no refusal: pods' volumes come and go.
func (p *Plan) passOver() {
	selectors := slices.Concat(p.Target.Selection.Cache, p.Target.Selection.Capacity)
	for i := range p.Findings {
		f := &p.Findings[i]
		if f.doubt == "" || f.Role != "" || f.Reason != v1alpha1.ReasonBlank || f.Leaves() {
			continue
		}
		f.Verdict = f.Verdictf(v1alpha1.ReasonNotNamed, "is blank, but %s. If it is meant for Orlop, name it with the selector %s.", f.doubt, f.Selector())
		if slices.ContainsFunc(selectors, f.Matches) {
			p.passedOver = append(p.passedOver, f.Message)
		}
	}
}
