package claim

import (
	"fmt"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// assignRoles follows the selectors. An auto cache selector takes only drives that can be used, and only beside a capacity drive.
func (p *Plan) assignRoles() {
	selection := p.Target.Selection
	matches := func(f *Finding, selectors []v1alpha1.DriveSelector, auto bool) bool {
		return slices.ContainsFunc(selectors, func(s v1alpha1.DriveSelector) bool { return s.Auto == auto && f.isSelectedBy(s) })
	}
	var picked []*Finding
	hasCapacity := false
	for i := range p.Findings {
		f := &p.Findings[i]
		isUsable := f.Reason == v1alpha1.ReasonBlank || f.Label.GetCluster() == p.Target.ClusterID
		if matches(f, selection.Cache, false) {
			f.Role = v1alpha1.RoleCache
			continue
		}
		if slices.ContainsFunc(selection.Capacity, f.isSelectedBy) {
			f.Role = v1alpha1.RoleCapacity
		}
		if isUsable && matches(f, selection.Cache, true) && f.Label.GetRole() != engineRoles[v1alpha1.RoleCapacity] {
			picked = append(picked, f)
		} else {
			hasCapacity = hasCapacity || isUsable && f.Role != ""
		}
	}
	for _, f := range picked {
		if hasCapacity {
			f.Role, f.PickedBecause = v1alpha1.RoleCache, f.Merit()
		}
	}
	p.noteUnmatched(v1alpha1.RoleCache, selection.Cache)
	p.noteUnmatched(v1alpha1.RoleCapacity, selection.Capacity)
}

func (p *Plan) noteUnmatched(role v1alpha1.Role, selectors []v1alpha1.DriveSelector) {
	for number, selector := range selectors {
		mayMiss := selector.Auto && role == v1alpha1.RoleCache
		if !mayMiss && !slices.ContainsFunc(p.Findings, func(f Finding) bool { return f.isSelectedBy(selector) }) {
			p.Unmatched = append(p.Unmatched, fmt.Sprintf("%s[%d]", role, number))
		}
	}
}
