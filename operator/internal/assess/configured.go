package assess

import (
	"encoding/json"
	"fmt"
	"slices"
	"unicode"

	"k8s.io/apimachinery/pkg/labels"

	"orlop.io/orlop/api/v1alpha1"
)

// unhonoured lists the parts of the spec that do not have the effect that a user would expect.
func (o *Observed) unhonoured() []Problem {
	cluster := o.Cluster
	problems := slices.Clone(o.Faults)
	selected := o.Selected()

	if len(selected) == 0 && len(cluster.Spec.NodeSelector) > 0 {
		problems = append(problems, Problemf("SelectorMatchesNothing",
			"StorageCluster %q: spec.nodeSelector (%s) matches no node that can run its pods. Label the storage nodes, or change it.",
			cluster.Name, labels.Set(cluster.Spec.NodeSelector)))
	}
	if adopt := cluster.Spec.Adopt; adopt != "" && adopt != o.ClusterID && o.HasFormed() {
		problems = append(problems, Problemf("AdoptIgnored",
			"StorageCluster %q has formed as cluster %s, so it cannot adopt %s. Remove spec.adopt, or first remove this cluster as docs/removal.md says.",
			cluster.Name, o.ClusterID, adopt))
	}
	if m := o.Map; m != nil && !o.specFits() {
		problems = append(problems, Problemf("SpecDiffersFromData",
			"StorageCluster %q was formed with replicationFactor %d and %d shards, which cannot change. Set those values.",
			cluster.Name, m.Spec.ReplicationFactor, len(m.Spec.Shards)))
	}
	problems = append(problems, o.rollbackOutcomes()...)
	// Left in place, the order would apply to a later outage.
	for _, node := range cluster.Spec.AbandonNodesAcceptingDataLoss {
		if o.Map == nil || !slices.ContainsFunc(o.Map.Spec.Members, func(m v1alpha1.Member) bool { return m.Node == node && o.abandoned(m) && counts(&o.Map.Spec, m.Store) }) {
			problems = append(problems, Problemf("NothingToAbandon",
				"StorageCluster %q: no shard waits for a node %q that is down. Take it out of spec.abandonNodesAcceptingDataLoss, or correct the name.", cluster.Name, node))
		}
	}

	for _, node := range selected {
		report := o.current(node)
		if report == nil {
			continue
		}
		problems = append(problems, o.complaints(node, report)...)
		// Before the cluster has formed, Ready says this.
		state := readiness(report)
		if o.Map != nil && o.wanted(node) && (state.Reason == v1alpha1.ReasonDrivesIncomplete || state.Reason == v1alpha1.ReasonEngineFailed) &&
			!slices.ContainsFunc(o.Map.Spec.Members, func(m v1alpha1.Member) bool { return m.Node == node }) {
			problems = append(problems, state.on(node))
		}
	}
	problems = append(problems, o.overMaps((*Observed).misplaced)...)
	problems = append(problems, o.unequalMTUs(selected)...)

	plain := slices.Clone(selected)
	for i, override := range cluster.Spec.NodeOverrides {
		plain = slices.DeleteFunc(plain, func(node string) bool { return node == override.Name })
		if slices.Contains(selected, override.Name) {
			problems = append(problems, o.unmatched(fmt.Sprintf("spec.nodeOverrides[%d].drives", i), override.Drives, []string{override.Name})...)
		} else if len(override.Drives.Capacity) > 0 {
			problems = append(problems, Problemf("SelectorMatchesNothing",
				"StorageCluster %q: spec.nodeOverrides[%d] names %q, which is not a selected node. Correct the name, or label the node.",
				cluster.Name, i, override.Name))
		}
	}
	return slices.Concat(problems, o.unmatched("spec.drives", cluster.Spec.Drives, plain), o.soleAPIServer())
}

// unmatched lists the selectors of which every one of these nodes says that they match nothing.
func (o *Observed) unmatched(field string, selection v1alpha1.DriveSelection, nodes []string) []Problem {
	var problems []Problem
	check := func(role v1alpha1.Role, selectors []v1alpha1.DriveSelector) {
		for i, selector := range selectors {
			name := fmt.Sprintf("%s[%d]", role, i)
			mayMatch := slices.ContainsFunc(nodes, func(node string) bool {
				report := o.current(node)
				return report == nil || !slices.Contains(report.UnmatchedSelectors, name)
			})
			if len(nodes) > 0 && !mayMatch {
				text, _ := json.Marshal(selector) // It came from JSON.
				problems = append(problems, Problemf("SelectorMatchesNothing",
					"StorageCluster %q: the selector %s.%s, %s, matches no drive. Compare it with \"kubectl get drives -o wide\", and correct or remove it.%s",
					o.Cluster.Name, field, name, text, nonASCIIHint(string(text))))
			}
		}
	}
	check(v1alpha1.RoleCache, selection.Cache)
	check(v1alpha1.RoleCapacity, selection.Capacity)
	return problems
}

// nonASCIIHint names a character that looks right and is not, such as a no-break space from a web page.
func nonASCIIHint(selector string) string {
	for _, r := range selector {
		if r > unicode.MaxASCII {
			return fmt.Sprintf(" It has the character %U, which is not ASCII: type it again by hand.", r)
		}
	}
	return ""
}
