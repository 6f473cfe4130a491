package assess

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

func (o *Observed) fallSilent(t *testing.T, nodes ...string) {
	for _, name := range nodes {
		node := &v1alpha1.StorageNode{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: *o.Reports[name]}
		var silent bool
		node.Status, silent = Ask(node, o.Now)
		require.False(t, silent, "it must have time to answer through the API")
		*o.Reports[name], silent = Ask(node, o.Now.Add(answerTime))
		require.True(t, silent)
	}
}

func TestSilenceIsUnknownUnlessAPeerCanTell(t *testing.T) {
	o := formed(t)
	o.Now, o.Reports["a"].Pool = time.Unix(500, 0), &v1alpha1.PoolReport{CapacityBytes: 1}
	o.fallSilent(t, "a")
	status := o.ClusterStatus()
	apitest.HasCondition(t, status.Conditions, v1alpha1.ConditionHealthy, "InSync")
	apitest.HasCondition(t, status.Conditions, v1alpha1.ConditionReporting, v1alpha1.ReasonSilent, `Node "a"`, "still reach its engine")
	require.EqualValues(t, 500, status.Usage.StaleSince.Unix())

	o.fallSilent(t, "b", "c")
	o.Cluster.Status = o.ClusterStatus()
	for _, kind := range []string{v1alpha1.ConditionReady, v1alpha1.ConditionHealthy} {
		require.True(t, meta.IsStatusConditionPresentAndEqual(o.Cluster.Status.Conditions, kind, metav1.ConditionUnknown), kind)
	}
	require.True(t, meta.IsStatusConditionPresentAndEqual(o.MapStatus().Conditions, v1alpha1.ConditionReady, metav1.ConditionUnknown))
	require.Equal(t, v1alpha1.ClusterNode{Name: "a", Up: true, Unknown: true}, o.Cluster.Status.Nodes[0], "hosts must keep their paths")
	require.Equal(t, o.Cluster.Status, o.ClusterStatus())
}

func TestASilentNodesDriveStaysClaimed(t *testing.T) {
	var conditions []metav1.Condition
	v1alpha1.SetCondition(&conditions, 0, v1alpha1.ConditionUsable, true, v1alpha1.ReasonClaimed, "")
	require.True(t, Withdraw(&conditions, "a", metav1.Unix(1, 0), v1alpha1.ConditionUsable, v1alpha1.ConditionHealthy))
	require.Equal(t, metav1.ConditionUnknown, conditions[0].Status)
	apitest.HasCondition(t, conditions, v1alpha1.ConditionUsable, v1alpha1.ReasonClaimed, "has not answered")
	require.False(t, Withdraw(&conditions, "a", metav1.Unix(1, 0), v1alpha1.ConditionUsable))
}

func TestTheDeadDoNotAccuseTheLiving(t *testing.T) {
	o := formed(t)
	spec, isC := &o.Map.Spec, func(store v1alpha1.ID) bool { return store == storeOf("c") }
	spec.Active = slices.DeleteFunc(spec.Active, isC)
	for i := range spec.Shards {
		spec.Shards[i].InSync, spec.Shards[i].Primary = slices.DeleteFunc(spec.Shards[i].InSync, isC), storeOf("a")
	}
	for _, dead := range []string{"a", "b"} {
		o.Reports[dead].Unreachable = []v1alpha1.UnreachablePeer{{Store: storeOf("c")}}
		o.Reports["c"].Unreachable = append(o.Reports["c"].Unreachable, v1alpha1.UnreachablePeer{Store: storeOf(dead)})
	}
	o.fallSilent(t, "a", "b")
	status := o.ClusterStatus()
	apitest.HasCondition(t, status.Conditions, v1alpha1.ConditionReady, reasonNodeDown, `Node "a" cannot be reached from node "c"`)
	apitest.HasCondition(t, status.Conditions, v1alpha1.ConditionHealthy, reasonNodeDown, `Node "c" runs`, `waits for node "a"`)
	require.False(t, slices.ContainsFunc(status.Problems, func(p v1alpha1.Problem) bool { return p.Node == "c" && p.Reason == reasonNodeDown }))
}

func TestAStatusIsRenewedOnlyAsOftenAsItMustBe(t *testing.T) {
	o := formed(t)
	o.Now = o.Now.Add(v1alpha1.StatusRefresh - 2*time.Second)
	require.Equal(t, o.Cluster.Status, o.ClusterStatus())
	o.Now = o.Now.Add(o.UntilRefresh(time.Hour))
	require.Equal(t, v1alpha1.StatusRefresh, o.ClusterStatus().ObservedAt.Sub(o.Cluster.Status.ObservedAt.Time))
}

func TestAResyncThatStopsLosesItsEstimate(t *testing.T) {
	o := formed(t)
	whole := o.Map.DeepCopy().Spec.Shards
	for i := range whole {
		o.Map.Spec.Shards[i].InSync = []v1alpha1.ID{storeOf("a"), storeOf("b")}
	}
	after := func(seconds int) string {
		o.Now = o.Now.Add(time.Duration(seconds) * time.Second)
		o.Follow(o.Resyncs)
		return o.degraded()[0].Message
	}
	after(0)
	copy(o.Map.Spec.Shards, whole[:3])
	require.Contains(t, after(3), "3 of 6 shards done, with about 3s left.")
	require.Contains(t, after(6), "3 of 6 shards done.")
	o.Reports["c"].Maps[0].FetchedBytes++
	require.Contains(t, after(40), "3 of 6 shards done.", "a large shard")
	o.Reports["c"].Pool = &v1alpha1.PoolReport{Full: true}
	require.Regexp(t, `stalled at 3 of 6 shards, .* It has no room`, after(40))
}

func TestTheMeterWritesNewsAndAgeOnly(t *testing.T) {
	o, meter, volume := formed(t), &Meter{}, apitest.Volume("v", 300, 3)
	// round has an engine's word from each of the first so many nodes.
	round := func(nodes int, content *enginepb.Content) (written bool) {
		var statuses []*enginepb.Status
		for _, member := range o.Map.Spec.Members[:nodes] {
			statuses = append(statuses, &enginepb.Status{Store: member.Store.Uint64(), Volumes: []*enginepb.VolumeStatus{{Id: 300, Map: 3, Content: content}}})
		}
		o.Now = o.Now.Add(20 * time.Second)
		meter.Take(Usages(statuses, []v1alpha1.ShardMap{*o.Map}, o.Now), o.Now)
		usage, written := meter.Next(volume)
		if written {
			volume.Status.Usage = usage
		}
		return written
	}
	require.False(t, round(3, &enginepb.Content{}), "a new volume is empty")
	content := &enginepb.Content{DataBytes: 9000, ExclusiveBytes: 30}
	require.True(t, round(3, content))
	fresh := v1alpha1.Usage{Count: v1alpha1.CountExact, DataBytes: 9000, ExclusiveBytes: 30}
	require.Equal(t, fresh, volume.Status.Usage)
	require.False(t, round(2, content))

	lastHeard := o.Now
	require.True(t, round(0, nil))
	require.False(t, round(0, nil))
	require.False(t, round(3, nil), "the engines are back, and have yet to count")
	require.Equal(t, []int64{9000, lastHeard.Unix()}, []int64{volume.Status.Usage.DataBytes, volume.Status.Usage.StaleSince.Unix()})
	require.True(t, round(3, content))
	require.Equal(t, fresh, volume.Status.Usage)

	content.LagSeconds = 300
	require.True(t, round(3, content))
	require.Equal(t, o.Now.Unix()-300, volume.Status.Usage.StaleSince.Unix())
}
