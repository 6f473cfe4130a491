package assess

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

func storeOf(node string) v1alpha1.ID { return v1alpha1.NewID(uint64(node[0])) }

// serving is a cluster that wants three copies, and whose nodes all have a store.
func serving(nodes ...string) *Observed {
	o := &Observed{ClusterID: "id", Now: time.Unix(0, 0), Reports: Reports{}, Cluster: &v1alpha1.StorageCluster{
		ObjectMeta: metav1.ObjectMeta{Name: "main", Generation: 2},
		Spec: v1alpha1.StorageClusterSpec{
			FailureTimeout: &metav1.Duration{Duration: time.Second}, RebuildAfter: &metav1.Duration{Duration: 10 * time.Minute},
			ReplicationFactor: 3, Shards: 6, Drives: v1alpha1.DriveSelection{Capacity: []v1alpha1.DriveSelector{{Model: "big*"}}},
		},
	}}
	for _, node := range nodes {
		o.Nodes = append(o.Nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}})
		o.Reports[node] = &v1alpha1.StorageNodeStatus{ObservedGeneration: 2, Store: storeOf(node)}
		o.says(node, v1alpha1.ReasonServing)
	}
	return o
}

func (o *Observed) says(node, reason string) {
	v1alpha1.SetCondition(&o.Reports[node].Conditions, 0, v1alpha1.ConditionReady, reason == v1alpha1.ReasonServing, reason, node+" says "+reason)
}

func formed(t *testing.T, more ...string) *Observed {
	o := serving(append([]string{"a", "b", "c"}, more...)...)
	members, missing := o.Form()
	require.Empty(t, missing)
	o.Map = resources.ShardMap(o.FirstMap(members))
	for _, report := range o.Reports {
		report.Maps = []v1alpha1.MapReport{{ReplicationFactor: 3, Version: 1, Led: 2, Writable: 2}}
	}
	o.Map.Status, o.Cluster.Status = o.MapStatus(), o.ClusterStatus()
	apitest.HasCondition(t, o.Cluster.Status.Conditions, v1alpha1.ConditionReady, "Serving")
	return o
}

func TestForming(t *testing.T) {
	taint := func(o *Observed, key string) {
		o.Nodes[3].Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
		delete(o.Reports, "d")
	}
	for name, c := range map[string]struct {
		change  func(*Observed)
		members string
		reason  string
		phrases []string
	}{
		"all serve":            {change: func(*Observed) {}, members: "abcd"},
		"one has no drives":    {change: func(o *Observed) { o.says("b", v1alpha1.ReasonNoDrives) }, members: "acd"},
		"one is tainted":       {change: func(o *Observed) { taint(o, "gpu") }, members: "abc"},
		"one is silent":        {change: func(o *Observed) { delete(o.Reports, "d") }, reason: "WaitingForNodes", phrases: []string{`Node "d": its agent has not reported`}},
		"one is still booting": {change: func(o *Observed) { taint(o, corev1.TaintNodeNotReady) }, reason: "WaitingForNodes"},
		"one is opening":       {change: func(o *Observed) { o.says("d", v1alpha1.ReasonStarting) }, reason: "WaitingForNodes", phrases: []string{"d says Starting"}},
		"a tolerated one is silent": {reason: "WaitingForNodes", change: func(o *Observed) {
			taint(o, "gpu")
			o.Cluster.Spec.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
		}},
		"one had no drives under an older spec": {reason: "WaitingForNodes", change: func(o *Observed) {
			o.says("d", v1alpha1.ReasonNoDrives)
			o.Reports["d"].ObservedGeneration = 1
		}},
		"a silent one is given no drives": {members: "abc", change: func(o *Observed) {
			delete(o.Reports, "d")
			o.Cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: "d"}}
		}},
		"too few": {
			change: func(o *Observed) { o.says("c", v1alpha1.ReasonNoDrives); taint(o, "gpu") }, reason: "TooFewNodes",
			phrases: []string{"replicationFactor 3 needs 3 nodes with usable drives, found 2", "c says NoDrives", `Node "d" has the taint gpu:NoSchedule`},
		},
		"no node has the label": {
			change: func(o *Observed) { o.Cluster.Spec.NodeSelector = map[string]string{"k": "v"} }, reason: "TooFewNodes",
			phrases: []string{"spec.nodeSelector matches 0 of 4 nodes"},
		},
		"too few domains": {
			change: func(o *Observed) { o.Cluster.Spec.FailureDomain = "rack" }, reason: "TooFewDomains",
			phrases: []string{"3 values of the label rack, found 1", `Node "d" lacks the label rack`},
		},
		"an engine has a map": {
			change: func(o *Observed) { o.Reports["b"].Maps = []v1alpha1.MapReport{{ReplicationFactor: 3, Version: 9}} }, reason: "ShardMapMissing",
		},
		"the lost map waits for a node": {reason: "ShardMapMissing", phrases: []string{"a waits for e"}, change: func(o *Observed) {
			o.Cluster.Status.ShardMap = "main-rf3"
			v1alpha1.SetCondition(&o.Reports["a"].Conditions, 0, v1alpha1.ConditionAwaitsNodes, true, "ShardMapMissing", "a waits for e")
		}},
		"no selectors":     {change: func(o *Observed) { o.Cluster.Spec.Drives.Capacity = nil }, reason: "NoDrivesSelected"},
		"the map was lost": {change: func(o *Observed) { o.Cluster.Status.ShardMap = "main-rf3" }, reason: "ShardMapMissing"},
	} {
		t.Run(name, func(t *testing.T) {
			o := serving("a", "b", "c", "d")
			c.change(o)
			members, _ := o.Form()
			names := ""
			for _, member := range members {
				require.Equal(t, storeOf(member.Node), member.Store)
				names += member.Node
			}
			require.Equal(t, c.members, names)
			if c.reason != "" {
				apitest.HasCondition(t, o.ClusterStatus().Conditions, v1alpha1.ConditionReady, c.reason, c.phrases...)
			}
		})
	}
}

func TestASelectorIsBlamedOnlyWhenItMatchesNowhere(t *testing.T) {
	o := serving("a", "b")
	o.Reports["a"].UnmatchedSelectors = []string{"capacity[0]"}
	apitest.HasCondition(t, o.ClusterStatus().Conditions, v1alpha1.ConditionConfigured, "Configured")

	o.Reports["b"].UnmatchedSelectors = []string{"capacity[0]"}
	apitest.HasCondition(t, o.ClusterStatus().Conditions, v1alpha1.ConditionConfigured, "SelectorMatchesNothing", `spec.drives.capacity[0], {"model":"big*"}`)

	o.Cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: "b", Drives: o.Cluster.Spec.Drives}, {Name: "typo", Drives: o.Cluster.Spec.Drives}}
	apitest.HasCondition(t, o.ClusterStatus().Conditions, v1alpha1.ConditionConfigured, "SelectorMatchesNothing",
		"spec.nodeOverrides[0].drives.capacity[0]", `spec.nodeOverrides[1] names "typo"`)

	o.Cluster.Spec.Drives.Capacity[0].Model = "INTEL\u00a0SSD*"
	apitest.HasCondition(t, o.ClusterStatus().Conditions, v1alpha1.ConditionConfigured, "SelectorMatchesNothing", "the character U+00A0")
}

func TestWhoIsDown(t *testing.T) {
	lost := func(o *Observed, witness, node string, second int64) {
		o.Reports[witness].Unreachable = append(o.Reports[witness].Unreachable,
			v1alpha1.UnreachablePeer{Store: storeOf(node), Since: metav1.NewMicroTime(time.Unix(second, 0)), Error: "refused"})
	}
	for name, c := range map[string]struct {
		change       func(*Observed)
		down, phrase string
	}{
		"its agent says so":      {func(o *Observed) { o.says("b", v1alpha1.ReasonEngineDown) }, "b", "b says EngineDown"},
		"it died with its agent": {func(o *Observed) { lost(o, "a", "b", 1) }, "b", `Node "a" says: refused`},
		"two died":               {func(o *Observed) { lost(o, "c", "a", 1); lost(o, "c", "b", 1) }, "ab", "writes to 4 of 6 shards wait"},
		"its accuser died later": {func(o *Observed) { lost(o, "a", "b", 1); lost(o, "b", "a", 2) }, "a", `Node "a" cannot be reached`},
		"it has another store":   {func(o *Observed) { o.Reports["c"].Store = storeOf("z") }, "c", "the shard map names " + string(storeOf("c"))},
		"it left Kubernetes":     {func(o *Observed) { o.Nodes = o.Nodes[1:] }, "a", "is not in Kubernetes"},
		"kubelet is silent": {func(o *Observed) {
			o.Nodes[0].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}, "a", "not ready"},
	} {
		t.Run(name, func(t *testing.T) {
			o := formed(t)
			c.change(o)
			status, down := o.ClusterStatus(), ""
			for _, node := range status.Nodes {
				if !node.Up {
					down += node.Name
				}
			}
			require.Equal(t, c.down, down)
			ready := status.Conditions[slices.IndexFunc(status.Conditions, func(c metav1.Condition) bool { return c.Type == v1alpha1.ConditionReady })]
			require.Equal(t, metav1.ConditionFalse, ready.Status)
			require.Contains(t, ready.Message, c.phrase)
			require.Len(t, o.MapStatus().Endpoints, 3, "a member keeps its last address")
		})
	}
}

func TestUsageCountsLogicalBytesOnce(t *testing.T) {
	o := formed(t)
	for _, report := range o.Reports {
		report.Pool = &v1alpha1.PoolReport{CapacityBytes: 1000, AvailableBytes: 900, MappedBytes: 410, PinnedBytes: 10, StoredBytes: 50}
		report.Maps[0].MappedBytes = 400
	}
	require.Equal(t, &v1alpha1.ClusterUsage{CapacityBytes: 3000, AvailableBytes: 2700, WritableBytes: new(int64(900 * 16 / 17)), LogicalBytes: 430, StoredBytes: 150, FullestPPM: 50_000_000 / 950}, o.ClusterStatus().Usage)
}

func TestARecreatedClusterCanCorrectItsSpec(t *testing.T) {
	o := formed(t)
	o.Cluster.Status, o.Cluster.Spec.ReplicationFactor = v1alpha1.StorageClusterStatus{}, 2
	status := o.ClusterStatus()
	require.Empty(t, status.ShardMap, "this field would fix the wrong value")
	apitest.HasCondition(t, status.Conditions, v1alpha1.ConditionConfigured, "SpecDiffersFromData", "replicationFactor 3 and 6 shards")
}
