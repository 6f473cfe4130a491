package assess

import (
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

const reasonNodeSlow = "NodeSlow"

// slow is nil unless the member's engine has found that it is. It counts as down once it has had itself evicted.
func (o *Observed) slow(member v1alpha1.Member) *Problem {
	if report := o.Reports.of(member); report == nil || !report.Slow {
		return nil
	}
	outcome := "It is evicted until it has run well for a while."
	if slices.Contains(o.Map.Spec.Active, member.Store) {
		outcome = "It slows all writes, and stays while a shard or a host cannot do without it."
	}
	return new(Problemf(reasonNodeSlow,
		"Node %q is slow: its engine is, or lately was, stopped for much of the time, unlike most others. Check the node for stolen CPU time, swapping and frozen cgroups. %s",
		member.Node, outcome).on(member.Node))
}

// slowMembers lists those that degraded leaves out: they still serve, or their copies have been rebuilt.
func (o *Observed) slowMembers() (problems []Problem) {
	for _, member := range o.Map.Spec.Members {
		if problem := o.slow(member); problem != nil && o.survives(member) && (o.down(member) == nil || !o.Map.Spec.IsHome(member.Store)) {
			problems = append(problems, *problem)
		}
	}
	return problems
}
