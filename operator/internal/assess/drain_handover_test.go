package assess

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

func withGatewayReports(o *Observed) *Observed {
	for _, report := range o.Reports {
		report.Gateway = &v1alpha1.GatewayReport{}
	}
	return o
}

// drainPass drains a node, and makes one pass of the operator's.
func (o *Observed) drainPass(node string) Guard {
	o.node(node).Spec.Unschedulable = true
	passed := sets.New[string]()
	for _, guard := range o.Guards {
		if guard.Passed {
			passed.Insert(guard.Node)
		}
	}
	o.pass()
	for _, report := range o.Reports {
		report.Maps[0].Version = o.Map.Spec.Version
	}
	o.PlaceGuards(passed)
	o.Map.Status.HandingOver, o.Cluster.Status = o.HandingOver(), o.ClusterStatus()
	return o.Guards[slices.IndexFunc(o.Guards, func(guard Guard) bool { return guard.Node == node })]
}

// meetPlan is what the engines do in time.
func (o *Observed) meetPlan() {
	for i, shard := range o.Map.Spec.Plan.Shards {
		o.Map.Spec.Shards[i].InSync, o.Map.Spec.Shards[i].Primary = slices.Clone(shard.Homes), shard.Homes[0]
	}
}

func TestAGuardStandsUntilItsNodeHasHandedOver(t *testing.T) {
	o := withGatewayReports(formed(t))
	require.Equal(t, Guard{Node: "a", Stands: true, Passed: true, HandsOver: true}, o.drainPass("a"))
	apitest.HasCondition(t, o.Cluster.Status.Conditions, v1alpha1.ConditionDrainable, v1alpha1.ReasonHandingOver)
	require.Contains(t, o.drainPass("b").Waits, `node "a" to be uncordoned`)
	o.node("b").Spec.Unschedulable = false

	evict(o.Map, "a")
	require.Equal(t, Guard{Node: "a", Passed: true, HandsOver: true}, o.drainPass("a"))
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionHealthy, "HandedOver", `Node "a" is drained`, "Uncordon it")

	o.says("c", v1alpha1.ReasonEngineDown)
	needed := o.drainPass("a")
	require.True(t, needed.Stands && !needed.HandsOver, "it is called back")

	o.says("c", v1alpha1.ReasonServing)
	require.True(t, o.drainPass("a").HandsOver)
	o.node("a").Spec.Unschedulable = false
	o.PlaceGuards(sets.New("a"))
	require.Empty(t, o.HandingOver())
}

func TestALongDrainIsRebuiltAndStaysSo(t *testing.T) {
	o := withGatewayReports(formed(t, "d"))
	o.drainPass("a")
	evict(o.Map, "a")
	o.drainPass("a")
	o.drainPass("a")
	require.True(t, o.Map.Spec.IsHome(storeOf("a")))
	o.Now = o.Now.Add(10 * time.Minute)
	for range 3 {
		require.Equal(t, Guard{Node: "a", Passed: true, HandsOver: true}, o.drainPass("a"))
		require.False(t, o.Map.Spec.IsHome(storeOf("a")))
		o.meetPlan()
	}
}

func TestADrainWaitsForAHostsOtherPath(t *testing.T) {
	o := withGatewayReports(formed(t))
	o.Volumes = []v1alpha1.Volume{*apitest.Volume("v", 256, 3)}
	apitest.Attach(&o.Volumes[0], "host", false, "a", "b")
	connected := map[string][]int64{string(o.Volumes[0].Spec.ID): {1}}
	o.Reports["a"].Gateway.Connected = connected
	guard := o.drainPass("a")
	require.Contains(t, guard.Waits, `only path of host "host" to Volume "v"`)
	require.False(t, guard.HandsOver)
	o.Reports["b"].Gateway.Connected = connected
	require.True(t, o.drainPass("a").HandsOver)
}

func TestADrainEndsWhereNoCopyCanBeSpared(t *testing.T) {
	t.Run("the copies move to a spare node", func(t *testing.T) {
		o := withGatewayReports(formed(t, "d"))
		o.Cluster.Spec.MinCopies = new(int32(3))
		require.Contains(t, o.drainPass("a").Waits, "to resync")
		require.False(t, o.Map.Spec.IsHome(storeOf("a")))
		o.meetPlan()
		require.True(t, o.drainPass("a").HandsOver)
		evict(o.Map, "a")
		require.Equal(t, Guard{Node: "a", Passed: true, HandsOver: true}, o.drainPass("a"))
	})
	t.Run("a spare node that is down is waited for", func(t *testing.T) {
		o := withGatewayReports(formed(t, "d"))
		o.Cluster.Spec.MinCopies = new(int32(3))
		o.says("d", v1alpha1.ReasonEngineDown)
		require.Contains(t, o.drainPass("a").Waits, `node "d" to come back`)
	})
	t.Run("with none, it keeps serving and minCopies stays", func(t *testing.T) {
		o := withGatewayReports(formed(t))
		o.Cluster.Spec.MinCopies = new(int32(3))
		guard := o.drainPass("a")
		require.Contains(t, guard.Stalls, "writes will wait")
		require.Equal(t, Guard{Node: "a", Passed: true, Stalls: guard.Stalls}, guard)
		require.EqualValues(t, 3, o.Map.Spec.Plan.MinCopies)
	})
	t.Run("the last copy goes only with the whole cluster", func(t *testing.T) {
		o := withGatewayReports(serving("a"))
		o.Cluster.Spec.ReplicationFactor = 1
		members, _ := o.Form()
		o.Reports["a"].Maps = []v1alpha1.MapReport{{ReplicationFactor: 1}}
		o.Map = &v1alpha1.ShardMap{Spec: o.FirstMap(members)}
		require.False(t, o.drainPass("a").Stands)
		o.Nodes, o.Guards = append(o.Nodes, serving("b").Nodes...), nil
		o.Nodes[1].CreationTimestamp.Time = o.Now.Add(-time.Hour)
		require.Contains(t, o.drainPass("a").Waits, "Add a storage node")
	})
}

func TestADeselectedNodeKeepsItsPodWhileItIsAGateway(t *testing.T) {
	o := withGatewayReports(formed(t, "d"))
	o.Volumes = []v1alpha1.Volume{*apitest.Volume("v", 256, 3)}
	apitest.Attach(&o.Volumes[0], "host", false, "d")
	o.Reports["d"].Gateway.Connected = map[string][]int64{string(o.Volumes[0].Spec.ID): {1}}
	o.Cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: "d"}}
	o.pass()
	o.meetPlan()
	require.False(t, o.Map.Spec.IsHome(storeOf("d")))
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionDrainable, v1alpha1.ReasonAwaitsHost, `Node "d" cannot leave yet`)
	require.True(t, o.NeedsPod("d"))
	o.Volumes[0].Spec.Attachments[0].Gateways = []string{v1alpha1.NoGateway, "a"}
	require.False(t, o.NeedsPod("d"))
}

func TestANodeThatHasHandedOverStillServesItsPinnedVolumes(t *testing.T) {
	o := volumeAt(t)
	apitest.Attach(o.Volume, "a", false, "a")
	o.hear(v1alpha1.VolumeReport{Generation: 5}, "a")
	o.Cluster.Status.Nodes[0].Up, o.Map.Status.HandingOver = false, []string{"a"}
	require.False(t, o.Status().Attachments[0].Ready)
	o.Volume.Spec.Pinned = &o.Map.Spec.Members[0]
	o.Pin(o.Map)
	require.True(t, o.Status().Attachments[0].Ready)
}
