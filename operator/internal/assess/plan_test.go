package assess

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// evict drops a node's store as the engines would, but for the shards that it alone has.
func evict(m *v1alpha1.ShardMap, node string) { evictStore(m, storeOf(node)) }

func evictStore(m *v1alpha1.ShardMap, store v1alpha1.ID) {
	spec, is := &m.Spec, func(id v1alpha1.ID) bool { return id == store }
	spec.Version++
	spec.Lineage, spec.Active = []v1alpha1.ID{v1alpha1.NewID(uint64(spec.Version))}, slices.DeleteFunc(spec.Active, is)
	for i := range spec.Shards {
		if shard := &spec.Shards[i]; len(shard.InSync) > 1 {
			shard.InSync = slices.DeleteFunc(shard.InSync, is)
			shard.Primary = shard.InSync[0]
		}
	}
}

// pass does what the reconciler does.
func (o *Observed) pass() []metav1.Condition {
	o.Map.Spec = o.NextMap()
	o.Follow(o.Resyncs)
	o.Map.Status, o.Cluster.Status = o.MapStatus(), o.ClusterStatus()
	return o.Cluster.Status.Conditions
}

func TestAnOutageFromEvictionToRebuild(t *testing.T) {
	o := formed(t, "d")
	plan := o.Map.Spec.Plan
	evict(o.Map, "b")
	o.pass()
	o.Now = o.Now.Add(9 * time.Minute)
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionReady, "Serving", "3 nodes")
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionHealthy, "NodeDown", `Node "b"`, "Unless it is back by 1970-01-01T00:10:00Z")
	require.Equal(t, plan, o.Map.Spec.Plan)
	require.Equal(t, time.Minute, o.UntilRebuild(time.Hour))

	o.Now = o.Now.Add(time.Minute)
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionHealthy, "Resyncing")
	require.False(t, o.Map.Spec.IsHome(storeOf("b")))
	o.pass()
	require.Equal(t, plan.Version+1, o.Map.Spec.Plan.Version, "its last report is no sign of life")

	o.Reports["b"].Maps[0].Version = o.Map.Spec.Version
	o.pass()
	require.True(t, o.Map.Spec.IsHome(storeOf("b")))
}

func TestOnlyANodeThatIsDownIsAbandoned(t *testing.T) {
	o := formed(t, "d")
	o.Cluster.Spec.AbandonNodesAcceptingDataLoss = []string{"b"}
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionConfigured, "NothingToAbandon", `"b"`)
	require.Empty(t, o.Map.Spec.Plan.Abandoned)

	o.Reports["b"].Conditions[0].Reason = v1alpha1.ReasonEngineDown
	require.True(t, meta.IsStatusConditionTrue(o.pass(), v1alpha1.ConditionConfigured))
	require.Equal(t, []v1alpha1.ID{storeOf("b")}, o.Map.Spec.Plan.Abandoned)

	evict(o.Map, "b")
	o.pass()
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionConfigured, "NothingToAbandon")
	require.Empty(t, o.Map.Spec.Plan.Abandoned)
	require.False(t, o.Map.Spec.IsHome(storeOf("b")), "its rebuild does not wait")
}

func TestWithNoSpareNodeCopiesWait(t *testing.T) {
	o := formed(t)
	evict(o.Map, "b")
	o.pass()
	o.Now = o.Now.Add(time.Hour)
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionHealthy, "NodeDown", "No other failure domain can take its copies")
	require.EqualValues(t, 1, o.Map.Spec.Plan.Version)

	evict(o.Map, "c")
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionReady, "NodeDown", "6 of 6 shards wait until each has 2 copies in sync")
	o.Cluster.Spec.MinCopies = new(int32(1))
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionReady, "Serving")
	require.EqualValues(t, 2, o.Map.Spec.Plan.Version)
}

func TestAResyncShowsItsTimeLeft(t *testing.T) {
	o := formed(t)
	evict(o.Map, "b")
	o.Map.Spec.Active = append(o.Map.Spec.Active, storeOf("b"))
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionHealthy, "Resyncing", "0 of 6 shards done.")
	o.Map.Spec.Shards[0].InSync = o.Map.Spec.Plan.Shards[0].Homes
	for range 2 {
		o.Now = o.Now.Add(time.Minute)
		apitest.HasCondition(t, o.pass(), v1alpha1.ConditionHealthy, "Resyncing", `Node "b" is resyncing: 1 of 6 shards done, with about 5m left.`)
	}
}

func TestAWipedNode(t *testing.T) {
	o := formed(t)
	o.Reports["b"].Store = storeOf("z")
	o.pass()
	require.False(t, o.Map.Spec.IsHome(storeOf("b")))
	require.Equal(t, map[v1alpha1.ID]int{storeOf("z"): 6}, lacking(&o.Map.Spec))
	require.Len(t, o.Map.Spec.Members, 4)
	require.Len(t, o.Map.Status.Endpoints, 3)
	require.Equal(t, storeOf("z"), o.Map.Status.Endpoints[1].Store)
	evict(o.Map, "b")
	o.pass()
	require.Len(t, o.Map.Spec.Members, 3)

	o = formed(t)
	o.Reports["a"].Store, o.Reports["b"].Store, o.Reports["c"].Store = storeOf("x"), storeOf("y"), storeOf("z")
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionReady, v1alpha1.ReasonStoreMissing, "Put its drives back")
	require.EqualValues(t, 1, o.Map.Spec.Plan.Version, "no copy is left to resync from")
}

func TestWhatBlocksADrain(t *testing.T) {
	o := formed(t, "d")
	o.Volumes = []v1alpha1.Volume{*apitest.Volume("v", 256, 3)}
	apitest.Attach(&o.Volumes[0], "host", false, "d")
	o.Cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: "d"}}
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionConfigured, "Configured")
	require.False(t, o.Map.Spec.IsHome(storeOf("d")))
	require.True(t, o.NeedsPod("d"))

	o.Cluster.Spec.NodeOverrides = append(o.Cluster.Spec.NodeOverrides, v1alpha1.NodeOverride{Name: "c"})
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionConfigured, "DrainBlocked", `Node "c" cannot leave, because no other failure domain`)
}

func TestAnEmptiedNodeLeavesTheStatusWhileItsEngineRuns(t *testing.T) {
	o := formed(t, "d")
	o.Cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: "d"}}
	o.pass()
	require.Contains(t, o.Cluster.Status.Nodes, v1alpha1.ClusterNode{Name: "d", Up: true, Leaving: true})

	for number, shard := range o.Map.Spec.Plan.Shards {
		o.Map.Spec.Shards[number].Primary, o.Map.Spec.Shards[number].InSync = shard.Homes[0], slices.Clone(shard.Homes)
	}
	o.pass()
	require.Contains(t, o.Map.Spec.Active, storeOf("d"))
	require.Equal(t, []v1alpha1.ClusterNode{{Name: "a", Up: true}, {Name: "b", Up: true}, {Name: "c", Up: true}}, o.Cluster.Status.Nodes)
}

func TestAPlanOvertakesThoseThatEtcdLost(t *testing.T) {
	o := formed(t)
	o.Reports["b"].Maps[0].Plan = 7
	o.pass()
	o.pass()
	require.EqualValues(t, 8, o.Map.Spec.Plan.Version)
}

// Nodes fail, return, are wiped, dismissed and selected at random, and the engines lag.
func TestRandomLives(t *testing.T) {
	dropped := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		o := formed(t, "d", "e")
		for step := range uint64(30) {
			node := string(rune('a' + random.IntN(5)))
			report, spec := o.Reports[node], &o.Map.Spec
			switch random.IntN(6) {
			case 0:
				o.says(node, v1alpha1.ReasonEngineDown)
				evictStore(o.Map, report.Store)
			case 1:
				o.says(node, v1alpha1.ReasonServing)
				report.Maps[0].Version = spec.Version
			case 2:
				evictStore(o.Map, report.Store)
				report.Store, report.Maps[0].Version = v1alpha1.NewID(1000+step), 0
			case 3:
				o.Cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: node}}
			case 4:
				o.Now = o.Now.Add(time.Hour)
			case 5:
				for number, shard := range spec.Plan.Shards {
					spec.Shards[number].InSync = slices.Clone(shard.Homes)
				}
			}
			before := spec.DeepCopy()
			o.pass()
			require.Equal(t, []any{before.Version, before.Active, before.Shards}, []any{spec.Version, spec.Active, spec.Shards}, "seed %d", seed)
			nodes := map[v1alpha1.ID]string{}
			for _, member := range spec.Members {
				nodes[member.Store] = member.Node
			}
			for number, shard := range spec.Plan.Shards {
				distinct := map[string]bool{}
				for _, home := range shard.Homes {
					distinct[nodes[home]] = true
				}
				require.Len(t, distinct, 3, "seed %d", seed)
				for _, store := range slices.Concat(shard.Homes, spec.Shards[number].InSync, spec.Active) {
					require.Contains(t, nodes, store, "seed %d", seed)
				}
			}
			if len(spec.Members) < len(before.Members) {
				dropped++
			}
			o.pass()
			require.Equal(t, *spec, o.NextMap(), "seed %d: the plan does not settle", seed)
		}
	}
	require.Greater(t, dropped, 100)
}
