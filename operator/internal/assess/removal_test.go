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
)

var removals = map[string]func(*corev1.Node){
	"Karpenter": func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: "karpenter.sh/disrupted", Effect: corev1.TaintEffectNoSchedule}}
	},
	"Cluster Autoscaler": func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Value: "1", Effect: corev1.TaintEffectNoSchedule}}
	},
	"a finalizer": func(n *corev1.Node) { n.DeletionTimestamp = &metav1.Time{} },
	"GKE":         cordonIn("cloud.google.com/gke-nodepool"),
	"EKS":         cordonIn("eks.amazonaws.com/nodegroup"),
	"AKS":         cordonIn("kubernetes.azure.com/agentpool"),
}

func cordonIn(label string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Labels, n.Spec.Unschedulable = map[string]string{label: "pool"}, true }
}

// removalOf runs a pass, and returns what the node's guard then waits for.
func (o *Observed) removalOf(node string) string {
	o.pass()
	o.PlaceGuards(nil)
	for _, guard := range o.Guards {
		if guard.Node == node {
			return guard.Waits
		}
	}
	return ""
}

func TestANodeThatGoesForGoodIsEmptiedFirst(t *testing.T) {
	for name, remove := range removals {
		o := formed(t, "d")
		remove(o.node("a"))
		require.Contains(t, o.removalOf("a"), "still moving", name)
		require.False(t, o.Map.Spec.IsHome(storeOf("a")), name)

		for i := range o.Map.Spec.Shards {
			homes := o.Map.Spec.Plan.Shards[i].Homes
			o.Map.Spec.Shards[i].InSync, o.Map.Spec.Shards[i].Primary = slices.Clone(homes), homes[0]
		}
		require.Empty(t, o.removalOf("a"), name)
		require.False(t, o.NeedsPod("a"), name)
	}
}

func TestARebootMovesNoCopies(t *testing.T) {
	o := formed(t, "d")
	plan := o.Map.Spec.Plan
	o.node("a").Spec.Unschedulable = true
	require.NotContains(t, o.removalOf("a"), "cannot be removed")
	require.Equal(t, plan.Version, o.Map.Spec.Plan.Version)
}

func TestAnAutoscalerCannotTakeANodeThatHasNoSuccessor(t *testing.T) {
	o := formed(t)
	removals["Karpenter"](o.node("a"))
	require.Contains(t, o.removalOf("a"), "Add a storage node")

	o.says("a", v1alpha1.ReasonEngineDown)
	evict(o.Map, "a")
	require.Empty(t, o.removalOf("a"), "a dead node protects nothing")
}

func TestAManagedPoolWaitsForItsNewNode(t *testing.T) {
	o := formed(t)
	removals["GKE"](o.node("a"))
	require.NotContains(t, o.removalOf("a"), "cannot be removed", "the pool may add no node until this one has gone")
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionConfigured, "Configured")

	o.Nodes = append(o.Nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "d", CreationTimestamp: metav1.NewTime(o.Now)}})
	require.Contains(t, o.removalOf("a"), `the new node "d"`)
	o.Now = o.Now.Add(11 * time.Minute)
	require.NotContains(t, o.removalOf("a"), "cannot be removed", "its agent never came")

	o.Reports["d"] = serving("d").Reports["d"]
	require.Contains(t, o.removalOf("a"), "still moving")
}

func TestAPoolThatCordonsAllOldNodesEmptiesEachInTurn(t *testing.T) {
	o := formed(t, "d")
	for _, node := range []string{"a", "b", "c"} {
		removals["EKS"](o.node(node))
	}
	o.Undrained = []string{"b", "c"}
	require.Contains(t, o.removalOf("a"), "still moving")
	require.False(t, o.Map.Spec.IsHome(storeOf("a")))
}

func TestPinnedVolumesHoldARemoval(t *testing.T) {
	for name, remove := range removals {
		o := formed(t)
		o.Volumes = []v1alpha1.Volume{{Spec: v1alpha1.VolumeSpec{Pinned: &v1alpha1.Member{Node: "a", Store: storeOf("a")}}}}
		remove(o.node("a"))
		require.Contains(t, o.removalOf("a"), "pinned", name)
	}
}

func TestPinnedVolumesHoldARemovalThroughAnOutage(t *testing.T) {
	for name, remove := range removals {
		o := formed(t, "d")
		o.Volumes = []v1alpha1.Volume{{Spec: v1alpha1.VolumeSpec{Pinned: &v1alpha1.Member{Node: "a", Store: storeOf("a")}}}}
		remove(o.node("a"))
		o.says("a", v1alpha1.ReasonEngineDown)
		o.rebuild(t, "a")
		require.True(t, o.NeedsPod("a"), name)
		require.Contains(t, o.removalOf("a"), "Bring it back", name)
		apitest.HasCondition(t, o.pass(), v1alpha1.ConditionConfigured, v1alpha1.ReasonDrainBlocked, "pinned")

		away := o.Map.DeepCopy()
		o.says("a", v1alpha1.ReasonServing)
		o.Reports["a"].Maps[0].Version = o.Map.Spec.Version
		require.Contains(t, o.removalOf("a"), "pinned", name)

		o.Map, o.Nodes = away, o.Nodes[1:]
		o.pass()
		require.False(t, o.Map.Spec.HasMember(storeOf("a")), "deleting the Node gives them up")
	}
}

func TestNodesOfOtherPlatformsAreNotAwaited(t *testing.T) {
	for _, labels := range []map[string]string{{corev1.LabelArchStable: "arm64"}, {corev1.LabelOSStable: "windows"}} {
		o := serving("a", "b", "c", "d")
		o.node("d").Labels = labels
		delete(o.Reports, "d")
		members, missing := o.Form()
		require.Empty(t, missing)
		require.Len(t, members, 3)

		o.Nodes = o.Nodes[1:]
		apitest.HasCondition(t, o.ClusterStatus().Conditions, v1alpha1.ConditionReady, "TooFewNodes", `Node "d" cannot hold copies`)
	}
}

func TestTheOnlyAPIServerOnAStorageNodeIsNamed(t *testing.T) {
	o, controlPlane := formed(t), map[string]string{"node-role.kubernetes.io/control-plane": ""}
	o.node("b").Labels = controlPlane
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionConfigured, "SoleAPIServer", `Node "b"`)

	o.node("a").Labels, o.node("c").Labels = controlPlane, controlPlane
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionConfigured, "Configured")

	o = formed(t)
	o.Nodes = append(o.Nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "server", Labels: controlPlane}})
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionConfigured, "Configured")
}
