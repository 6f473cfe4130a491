package assess

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// complaints are a node's own, about its drives, its network and its cards.
func (o *Observed) complaints(node string, report *v1alpha1.StorageNodeStatus) (problems []Problem) {
	for _, kind := range []string{v1alpha1.ConditionDrivesUsable, v1alpha1.ConditionNetworkUsable, v1alpha1.ConditionAccelerated} {
		condition := meta.FindStatusCondition(report.Conditions, kind)
		if condition == nil || condition.Status != metav1.ConditionFalse || kind != v1alpha1.ConditionDrivesUsable && !o.wanted(node) ||
			condition.Reason == v1alpha1.ReasonNoCard && o.Cluster.Spec.Accelerator != v1alpha1.AcceleratorRequired {
			continue
		}
		problems = append(problems, Problem{Reason: condition.Reason, Message: condition.Message, Node: node})
	}
	return problems
}

func (o *Observed) unequalMTUs(nodes []string) (problems []Problem) {
	for _, subnet := range o.Cluster.Spec.Network.Subnets {
		byMTU := map[int32][]string{}
		for _, node := range nodes {
			if report := o.Reports[node]; report != nil {
				for _, at := range report.Endpoint.Storage {
					if at.Subnet == subnet {
						byMTU[at.MTU] = append(byMTU[at.MTU], node)
					}
				}
			}
		}
		var groups []string
		for _, mtu := range slices.Sorted(maps.Keys(byMTU)) {
			const named = 3
			group := fmt.Sprintf("%d on %q", mtu, byMTU[mtu][:min(named, len(byMTU[mtu]))])
			if more := len(byMTU[mtu]) - named; more > 0 {
				group += fmt.Sprintf(" and %d more", more)
			}
			groups = append(groups, group)
		}
		if len(groups) > 1 {
			problems = append(problems, Problemf("MTUMismatch", "StorageCluster %q: in subnet %s the MTU is %s. Give all nodes and switches the same one.",
				o.Cluster.Name, subnet, strings.Join(groups, ", and ")))
		}
	}
	return problems
}
