package assess

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	reasonNoEvidence = "NoEvidence"
	// How long an agent has to take status.askedAt away.
	answerTime = 10 * time.Second
)

// Ask is the next status of a node whose agent does not answer at its port. A firewall may be the cause, so the agent is
// first asked through the API. Only when that fails too is its word, that it serves, withdrawn.
func Ask(node *v1alpha1.StorageNode, now time.Time) (status v1alpha1.StorageNodeStatus, silent bool) {
	status = *node.Status.DeepCopy()
	if status.AskedAt.IsZero() {
		status.AskedAt = metav1.NewTime(now).Rfc3339Copy()
	}
	if now.Sub(status.AskedAt.Time) < answerTime {
		return status, false
	}
	Withdraw(&status.Conditions, node.Name, status.AskedAt, v1alpha1.ConditionReady)
	return status, true
}

// Withdraw makes unknown those of some conditions that a silent agent left true. It returns whether there were any.
func Withdraw(conditions *[]metav1.Condition, node string, since metav1.Time, kinds ...string) (changed bool) {
	for _, kind := range kinds {
		if old := meta.FindStatusCondition(*conditions, kind); old != nil && old.Status == metav1.ConditionTrue {
			reason := v1alpha1.ReasonSilent
			// A drive stays its store's, and the node's pod must go on mounting it.
			if old.Reason == v1alpha1.ReasonClaimed {
				reason = old.Reason
			}
			changed = meta.SetStatusCondition(conditions, metav1.Condition{
				Type: kind, Status: metav1.ConditionUnknown, Reason: reason, LastTransitionTime: since,
				Message: fmt.Sprintf("Node %q: its agent has not answered since %s. Check that the node has power, and that its orlop-node-agent pod runs.",
					node, since.UTC().Format(time.RFC3339)),
			})
		}
	}
	return changed
}

func isSilent(report *v1alpha1.StorageNodeStatus) bool {
	return report != nil && readiness(report).Reason == v1alpha1.ReasonSilent
}

// isUnknown is true for a silent member when no peer is left that would tell of its death.
func (o *Observed) isUnknown(member v1alpha1.Member) bool {
	return isSilent(o.Reports.of(member)) && !slices.ContainsFunc(o.Map.Spec.Members, func(peer v1alpha1.Member) bool {
		witness := o.Reports.of(peer)
		return witness != nil && readiness(witness).Reason == v1alpha1.ReasonServing
	})
}

func (o *Observed) unknown(nodes []v1alpha1.ClusterNode) []Problem {
	if !slices.ContainsFunc(nodes, func(node v1alpha1.ClusterNode) bool { return node.Unknown }) {
		return nil
	}
	return []Problem{Problemf(reasonNoEvidence,
		"StorageCluster %q: no agent that was serving answers, so it is unknown whether the engines serve. Check the nodes, and the orlop-node-agent pods in namespace %q.",
		o.Cluster.Name, o.Namespace)}
}

// silentAgents leaves out the nodes that are down, of which there is worse to say.
func (o *Observed) silentAgents(nodes []v1alpha1.ClusterNode) (problems []Problem) {
	for _, node := range nodes {
		if report := o.Reports[node.Name]; node.Up && isSilent(report) {
			problem := readiness(report).on(node.Name)
			if !node.Unknown {
				problem.Message += " Its peers still reach its engine."
			}
			problems = append(problems, problem)
		}
	}
	return problems
}

// staleSince is the time of the oldest report that the usage counts, unless all are current.
func (o *Observed) staleSince() (oldest metav1.Time) {
	for _, member := range o.Map.Spec.Members {
		report := o.Reports.of(member)
		if report == nil || report.Pool == nil || !counts(&o.Map.Spec, member.Store) {
			continue
		}
		ready := meta.FindStatusCondition(report.Conditions, v1alpha1.ConditionReady)
		if ready != nil && ready.Status != metav1.ConditionTrue && (oldest.IsZero() || ready.LastTransitionTime.Before(&oldest)) {
			oldest = ready.LastTransitionTime
		}
	}
	return oldest
}

// refusedVolumes gathers those of the gateways that serve.
func (o *Observed) refusedVolumes() (ids []v1alpha1.ID) {
	const most = 100
	for _, report := range o.Reports {
		if readiness(report).Reason == v1alpha1.ReasonServing {
			ids = append(ids, report.RefusedVolumes...)
		}
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	return ids[:min(len(ids), most)]
}

// setJudged is setCondition for what can be unknown. A problem that is known counts for more than a doubt.
func setJudged(conditions *[]metav1.Condition, generation int64, kind string, problems, doubts []Problem, good Problem) {
	if len(problems) > 0 || len(doubts) == 0 {
		setCondition(conditions, generation, kind, problems, good)
		return
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: metav1.ConditionUnknown, Reason: doubts[0].Reason, Message: doubts[0].Message, ObservedGeneration: generation,
	})
}
