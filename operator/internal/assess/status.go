package assess

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// ReasonNotFormed is why a cluster without a map is not Healthy.
const ReasonNotFormed = "NotFormed"

// ClusterStatus is the active cluster's next status.
func (o *Observed) ClusterStatus() v1alpha1.StorageClusterStatus {
	defer o.keepPlacements()()
	status := *o.Cluster.Status.DeepCopy()
	generation := o.Cluster.Generation
	status.ObservedGeneration, status.ID = generation, o.ClusterID
	if o.MayConvert {
		status.DriveFormat = v1alpha1.DriveFormat
	}

	var missing, unknown []Problem
	degraded := []Problem{Problemf(ReasonNotFormed, "StorageCluster %q has no shard map. Its Ready condition says why.", o.Cluster.Name)}
	up := 0
	status.Endpoints = nil
	if o.Map == nil {
		for i := range o.Nodes {
			if report := o.Reports[o.Nodes[i].Name]; report != nil && len(report.Maps) > 0 {
				member := v1alpha1.Member{Store: report.Store, Node: o.Nodes[i].Name}
				status.Endpoints = append(status.Endpoints, v1alpha1.MemberEndpoint{Member: member, Endpoint: report.Endpoint})
			}
		}
		_, missing = o.Form()
		missing = slices.Concat(o.Faults, missing)
	} else {
		missing, degraded = o.overMaps((*Observed).unwritable), o.overMaps((*Observed).degraded)
		missing = append(missing, o.awaiting()...)
		if len(degraded) == 0 {
			degraded = missing
		}
		degraded = slices.Concat(degraded, o.slowMembers())
		// This field fixes the spec, so it waits until the spec is that of the map.
		if o.specFits() {
			status.ShardMap = o.Map.Name
		} else {
			missing = append(missing, Problemf("SpecDiffersFromData", "StorageCluster %q: see its Configured condition.", o.Cluster.Name))
		}
		status.Nodes = nil
		for _, member := range o.presentMembers() {
			// An override leaves the engine running, so its store stays active with nothing on it.
			if o.dismissed(member.Node) && !o.NeedsPod(member.Node) {
				continue
			}
			node := v1alpha1.ClusterNode{
				Name: member.Node, Up: slices.Contains(o.Map.Spec.Active, member.Store) && o.down(member) == nil, Leaving: o.dismissed(member.Node),
			}
			node.Unknown = node.Up && o.isUnknown(member)
			if status.Nodes = append(status.Nodes, node); node.Up {
				up++
			}
		}
		unknown, status.RefusedVolumes = o.unknown(status.Nodes), o.refusedVolumes()
		status.Usage = o.usage()
		status.Usage.StaleSince = o.staleSince()
		// A node that is away is missing from the usage, which would pass for a smaller pool.
		status.History = o.Cluster.Status.History
		if reporting, _ := o.pools(); len(reporting) >= len(status.Nodes) {
			status.History = nextHistory(&o.Cluster.Status, status.Usage, o.Now)
		}
	}

	var insecure []Problem
	status.Security = o.Security
	status.Security.PeerTLS, insecure = o.peerTLS()
	unhonoured, drains := append(o.unhonoured(), insecure...), o.waitingDrains()
	silent, outdated := o.silentAgents(status.Nodes), slices.Concat(o.Held, o.Rollout)
	setJudged(&status.Conditions, generation, v1alpha1.ConditionReady, missing, unknown,
		Problemf("Serving", "Serving from %d %s.", up, plural(up, "node")))
	setJudged(&status.Conditions, generation, v1alpha1.ConditionHealthy, degraded, unknown,
		Problemf("InSync", "Every shard has all its copies in sync."))
	setCondition(&status.Conditions, generation, v1alpha1.ConditionReporting, silent,
		Problemf("Answering", "No agent of a node that is up has gone silent."))
	setCondition(&status.Conditions, generation, v1alpha1.ConditionConfigured, unhonoured,
		Problemf("Configured", "No node has reported a problem with the spec."))
	setCondition(&status.Conditions, generation, v1alpha1.ConditionUpToDate, outdated,
		Problemf("Current", "No node pod has an earlier image or settings."))
	setCondition(&status.Conditions, generation, v1alpha1.ConditionDrainable, drains,
		Problemf("NoDrainWaits", "No cordoned node has to wait."))
	o.setPoolConditions(&status)

	status.Problems = nil
	listProblems(&status, v1alpha1.ConditionReady, slices.Concat(missing, unknown))
	if o.Map != nil {
		listProblems(&status, v1alpha1.ConditionHealthy, degraded)
	}
	for _, kind := range []string{v1alpha1.ConditionPoolFull, v1alpha1.ConditionPoolFilling} {
		if pool := meta.FindStatusCondition(status.Conditions, kind); pool.Status == metav1.ConditionTrue {
			listProblems(&status, kind, []Problem{{Reason: pool.Reason, Message: pool.Message}})
			break
		}
	}
	listProblems(&status, v1alpha1.ConditionReporting, silent)
	listProblems(&status, v1alpha1.ConditionUpToDate, outdated)
	listProblems(&status, v1alpha1.ConditionConfigured, unhonoured)
	o.setMemoryCondition(&status)
	listProblems(&status, v1alpha1.ConditionDrainable, drains)
	o.setProtection(&status)
	if o.Now.Sub(status.ObservedAt.Time).Abs() >= v1alpha1.StatusRefresh || !equality.Semantic.DeepEqual(status, o.Cluster.Status) {
		status.ObservedAt = metav1.NewTime(o.Now).Rfc3339Copy()
	}
	return status
}

// UntilRefresh is the time until the status must be written again, or the limit if that is sooner.
func (o *Observed) UntilRefresh(limit time.Duration) time.Duration {
	// An estimate of the time left must go soon after it has run out.
	if slices.ContainsFunc(o.Maps(), func(m *Observed) bool { return len(m.Resyncs) > 0 }) {
		limit = min(limit, estimateGrace)
	}
	return min(limit, max(time.Second, o.Cluster.Status.ObservedAt.Add(v1alpha1.StatusRefresh).Sub(o.Now)))
}

// listProblems says each thing once. A later condition may say more about it, as Healthy does about a rebuild.
func listProblems(status *v1alpha1.StorageClusterStatus, condition string, problems []Problem) {
	const most = 100
	for _, problem := range problems {
		message := v1alpha1.EventNote(problem.Message)
		same := slices.IndexFunc(status.Problems, func(listed v1alpha1.Problem) bool {
			return listed.Reason == problem.Reason && listed.Node == problem.Node && strings.HasPrefix(message, listed.Message)
		})
		if same >= 0 {
			status.Problems[same].Message = message
		} else if len(status.Problems) < most {
			status.Problems = append(status.Problems, v1alpha1.Problem{Condition: condition, Reason: problem.Reason, Node: problem.Node, Message: message})
		}
	}
}

// InactiveStatus is the status of a cluster that must wait for the active one to go.
func InactiveStatus(cluster, active *v1alpha1.StorageCluster) v1alpha1.StorageClusterStatus {
	status := v1alpha1.StorageClusterStatus{ObservedGeneration: cluster.Generation, Conditions: slices.Clone(cluster.Status.Conditions)}
	v1alpha1.SetCondition(&status.Conditions, cluster.Generation, v1alpha1.ConditionReady, false, "AnotherCluster", fmt.Sprintf(
		"StorageCluster %q does nothing, because only one can be active and %q is. Delete this one and edit that one.", cluster.Name, active.Name))
	return status
}

// MapStatus is the shard map's next status.
func (o *Observed) MapStatus() v1alpha1.ShardMapStatus {
	old := o.Map.Status
	status := v1alpha1.ShardMapStatus{ObservedGeneration: o.Map.Generation, Conditions: slices.Clone(old.Conditions), HandingOver: old.HandingOver}
	status.LostAt, status.Reported = o.lostAt(), old.Reported
	for _, member := range o.Map.Spec.Members {
		if absence := o.absence(member.Store); absence != nil {
			status.Absent = append(status.Absent, *absence)
		} else if !slices.Contains(o.Map.Spec.Active, member.Store) {
			status.Absent = append(status.Absent, v1alpha1.Absence{Store: member.Store, Since: metav1.NewTime(o.Now).Rfc3339Copy(), Version: o.Map.Spec.Version})
		}
	}
	// An engine keeps one peer for each node.
	for _, member := range o.presentMembers() {
		if report := o.Reports.of(member); report != nil {
			status.Endpoints = append(status.Endpoints, v1alpha1.MemberEndpoint{Member: member, Endpoint: report.Endpoint})
		} else if i := slices.IndexFunc(old.Endpoints, func(e v1alpha1.MemberEndpoint) bool { return e.Member == member }); i >= 0 {
			status.Endpoints = append(status.Endpoints, old.Endpoints[i])
		}
	}
	// Every agent watches the map, so the changing details stay with the cluster.
	var problems, unknown []Problem
	if len(o.unwritable()) > 0 {
		problems = append(problems, Problemf("ShardsWaiting", "Some shards take no writes. StorageCluster %q says why.", o.Cluster.Name))
	}
	if slices.ContainsFunc(o.Map.Spec.Members, func(m v1alpha1.Member) bool { return o.Map.Spec.IsInSync(m.Store) && o.isUnknown(m) }) {
		unknown = append(unknown, Problemf(reasonNoEvidence, "No agent answers. StorageCluster %q says more.", o.Cluster.Name))
	}
	setJudged(&status.Conditions, o.Map.Generation, v1alpha1.ConditionReady, problems, unknown, Problemf("Writable", "Every shard takes writes."))
	return status
}
