// Package assess turns what the operator observed into decisions and statuses. It does no I/O.
package assess

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/placement"
	"orlop.io/orlop/operator/internal/resources"
)

// Problem is a condition's reason, and a message that names the object, the cause and the remedy.
type Problem struct {
	Reason  string
	Message string
	// Empty for a problem that is not about one node.
	Node string
}

func (p Problem) on(node string) Problem {
	p.Node = node
	return p
}

// Problemf formats a Problem.
func Problemf(reason, format string, args ...any) Problem {
	return Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// setCondition is true, as `good` says, when there are no problems. Otherwise the first gives the reason.
func setCondition(conditions *[]metav1.Condition, generation int64, kind string, problems []Problem, good Problem) {
	if len(problems) == 0 {
		v1alpha1.SetCondition(conditions, generation, kind, true, good.Reason, good.Message)
		return
	}
	var messages []string
	for _, problem := range problems {
		messages = append(messages, problem.Message)
	}
	v1alpha1.SetCondition(conditions, generation, kind, false, problems[0].Reason, v1alpha1.JoinMessages(messages))
}

// Reports are the StorageNodes, by name.
type Reports map[string]*v1alpha1.StorageNodeStatus

// NewReports indexes the reports that are about one cluster.
func NewReports(nodes []v1alpha1.StorageNode, clusterID string) Reports {
	reports := Reports{}
	for i := range nodes {
		if clusterID != "" && nodes[i].Status.ClusterID == clusterID {
			reports[nodes[i].Name] = &nodes[i].Status
		}
	}
	return reports
}

// of is nil unless the member's node reports that very store.
func (r Reports) of(member v1alpha1.Member) *v1alpha1.StorageNodeStatus {
	if report := r[member.Node]; report != nil && report.Store == member.Store {
		return report
	}
	return nil
}

func readiness(report *v1alpha1.StorageNodeStatus) Problem {
	if ready := meta.FindStatusCondition(report.Conditions, v1alpha1.ConditionReady); ready != nil {
		return Problem{Reason: ready.Reason, Message: ready.Message}
	}
	return Problem{Reason: v1alpha1.ReasonStarting}
}

// Observed is one view of the active cluster.
type Observed struct {
	Cluster   *v1alpha1.StorageCluster
	ClusterID string
	// Where the node pods run.
	Namespace string
	// All of Kubernetes' nodes, sorted by name.
	Nodes   []corev1.Node
	Reports Reports
	// Nil until the cluster has formed.
	Map *v1alpha1.ShardMap
	// For the other replication factors in use. Set by UseMaps.
	Others []*Observed
	// In each of those, the view that has it.
	parent *Observed
	// What went wrong in making the cluster's objects.
	Faults []Problem
	// Sorted by name, and to be read only.
	Volumes []v1alpha1.Volume
	Now     time.Time
	// Kept while one status is worked out.
	placed *placement.Cluster
	// Set by Follow.
	Resyncs Resyncs
	// The nodes whose node pod is ending, which their reports show only later.
	Restarting []string
	// The cordoned nodes whose canary pod no drain has evicted.
	Undrained []string
	// The nodes that are being drained, and still run pods which that would evict.
	Occupied []string
	// Set by PlaceGuards.
	Guards []Guard
	// What the node pods should have, and what PlanRollout has to say of those that do not.
	PodRevision string
	Rollout     []Problem
	// The conversion of old drives has been ordered, now or earlier.
	MayConvert bool
	// No node runs or could start an engine of drive format 1, which would misplace an aligned map's data.
	HasOnlyNewPods bool
	// Set by HoldsBack, in place of a rollout.
	Held []Problem
	// Set by SizeEngines.
	Memory Memory
	// Of the Secrets as they are now.
	Security v1alpha1.SecurityStatus
}

// Selected names the nodes on which an agent is expected.
func (o *Observed) Selected() []string {
	var names []string
	for i := range o.Nodes {
		node := &o.Nodes[i]
		// A pod that ran before its node was tainted may stay.
		if o.labelled(node) && (o.barringTaint(node) == nil || o.Reports[node.Name] != nil) {
			names = append(names, node.Name)
		}
	}
	return names
}

func (o *Observed) labelled(node *corev1.Node) bool {
	return resources.IsSupported(node) && labels.SelectorFromValidatedSet(o.Cluster.Spec.NodeSelector).Matches(labels.Set(node.Labels))
}

// barringTaint keeps the node pod away for good. The taints of a node that is starting do not.
func (o *Observed) barringTaint(node *corev1.Node) *corev1.Taint {
	for i := range node.Spec.Taints {
		taint := &node.Spec.Taints[i]
		passing := strings.HasPrefix(taint.Key, "node.kubernetes.io/") ||
			strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/") || strings.HasSuffix(taint.Key, "not-ready")
		tolerated := slices.ContainsFunc(o.Cluster.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.ToleratesTaint(logr.Discard(), taint, false)
		})
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !passing && !tolerated {
			return taint
		}
	}
	return nil
}

// current is the node's report, if it follows the latest spec.
func (o *Observed) current(node string) *v1alpha1.StorageNodeStatus {
	if report := o.Reports[node]; report != nil && report.ObservedGeneration == o.Cluster.Generation {
		return report
	}
	return nil
}

func (o *Observed) silent(node string) string {
	return fmt.Sprintf("Node %q: its agent has not reported. Check its orlop-node-agent pod in namespace %q.", node, o.Namespace)
}

// NotReady is true when Kubernetes has found that the node is not ready.
func NotReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
}
