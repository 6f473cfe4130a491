package assess

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// lastCopyDown has every shard in sync only on node a, which is down. It returns the id that the status offers.
func lastCopyDown(t *testing.T) (*Observed, v1alpha1.OutageID) {
	o := formed(t)
	for _, report := range o.Reports {
		report.Gateway = &v1alpha1.GatewayReport{}
	}
	for i, node := range []string{"c", "b"} {
		evict(o.Map, node)
		o.Reports[node].Maps[0].Version = 3
		o.Map.Spec.Departures = append(o.Map.Spec.Departures, v1alpha1.Departure{Store: storeOf(node), At: metav1.Unix(60*int64(i+1), 0), Shards: []int32{0, 1, 2, 3, 4}})
	}
	o.Now = o.Now.Add(time.Hour)
	o.says("a", v1alpha1.ReasonEngineDown)
	return o, o.offered(t)
}

func (o *Observed) offered(t *testing.T) v1alpha1.OutageID {
	t.Helper()
	o.pass()
	id := regexp.MustCompile(`outage-\w{8}`).FindString(meta.FindStatusCondition(o.pass(), v1alpha1.ConditionReady).Message)
	require.NotEmpty(t, id)
	return v1alpha1.OutageID(id)
}

func TestARollbackNeedsTheOrderThatTheStatusOffers(t *testing.T) {
	o, id := lastCopyDown(t)
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionReady, v1alpha1.ReasonEngineDown,
		`6 of 6 shards for replicationFactor 3 are in sync only on node "a"`, "5 shards go back to 1970-01-01T00:02:00Z and 1 shard")
	o.Cluster.Spec.AbandonNodesAcceptingDataLoss = []string{"a"}
	o.pass()
	o.Cluster.Spec.AbandonNodesAcceptingDataLoss, o.Cluster.Spec.RollBackAcceptingDataLoss = nil, []v1alpha1.OutageID{"outage-00000000"}
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionConfigured, "NoSuchOutage")
	require.Nil(t, o.Map.Spec.Plan.Rollback)

	o.Cluster.Spec.RollBackAcceptingDataLoss = []v1alpha1.OutageID{id}
	require.True(t, meta.IsStatusConditionTrue(o.pass(), v1alpha1.ConditionConfigured))
	require.Equal(t, []v1alpha1.ID{storeOf("b"), storeOf("c")}, o.Map.Spec.Plan.Rollback.Survivors)

	for n := range o.Map.Spec.Shards {
		require.Equal(t, id, o.Map.Spec.Plan.Rollback.Outage, "it holds until the last shard is done")
		o.Map.Spec.Shards[n] = v1alpha1.Shard{Epoch: 9, Primary: storeOf("b"), InSync: []v1alpha1.ID{storeOf("b")}}
		o.pass()
	}
	require.Nil(t, o.Map.Spec.Plan.Rollback)
}

func TestAnOrderDoesNothingInALaterOutageOfTheSameShards(t *testing.T) {
	o, id := lastCopyDown(t)
	o.Cluster.Spec.RollBackAcceptingDataLoss = []v1alpha1.OutageID{id}
	o.pass()
	o.says("a", v1alpha1.ReasonServing)
	o.pass()
	require.Nil(t, o.Map.Spec.Plan.Rollback)

	o.Now = o.Now.Add(time.Minute)
	o.says("a", v1alpha1.ReasonEngineDown)
	require.NotEqual(t, id, o.offered(t))
	require.Nil(t, o.Map.Spec.Plan.Rollback)
}

func TestAnOrderDoesNotGoOnWithoutTheNewestCopy(t *testing.T) {
	o, id := lastCopyDown(t)
	o.Cluster.Spec.RollBackAcceptingDataLoss = []v1alpha1.OutageID{id}
	o.pass()
	o.says("b", v1alpha1.ReasonEngineDown)
	require.NotEqual(t, id, o.offered(t))
	require.Nil(t, o.Map.Spec.Plan.Rollback)
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionReady, v1alpha1.ReasonEngineDown, "go back to 1970-01-01T00:01:00Z")
}

func TestAnOrderWaitsForASurvivorOfAnEarlierRelease(t *testing.T) {
	o, id := lastCopyDown(t)
	o.Cluster.Spec.RollBackAcceptingDataLoss, o.Reports["c"].Gateway = []v1alpha1.OutageID{id}, nil
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionReady, v1alpha1.ReasonEngineDown, `pod on node "c"`)
	require.Nil(t, o.Map.Spec.Plan.Rollback)
}

func TestWhichVolumesARollbackMayHaveChanged(t *testing.T) {
	before, after, later := metav1.Unix(50, 0), metav1.Unix(150, 0), metav1.Unix(250, 0)
	type scene struct {
		*v1alpha1.Volume
		rollback *v1alpha1.Rollback
	}
	snapshot := func(s scene) { s.Kind, s.Spec.Origin = v1alpha1.KindSnapshot, &v1alpha1.Origin{} }
	for name, test := range map[string]struct {
		change func(scene)
		want   bool
	}{
		"attached":              {func(scene) {}, true},
		"detached since":        {func(s scene) { s.Status.IdleSince = after }, true},
		"detached before":       {func(s scene) { s.Status.IdleSince = before }, false},
		"with no copy left":     {func(s scene) { s.Status.IdleSince, s.rollback.Undated = before, 1 }, true},
		"never attached":        {func(s scene) { s.Spec.AttachEpoch = 0 }, false},
		"made afterwards":       {func(s scene) { s.CreationTimestamp = later }, false},
		"on another map":        {func(s scene) { s.Spec.ReplicationFactor = 3 }, false},
		"an earlier snapshot":   {snapshot, false},
		"a snapshot made since": {func(s scene) { snapshot(s); s.Status.Conditions[0].LastTransitionTime = after }, true},
	} {
		s := scene{&v1alpha1.Volume{Spec: v1alpha1.VolumeSpec{ReplicationFactor: 2, AttachEpoch: 1}}, &v1alpha1.Rollback{Shards: 2, To: metav1.Unix(100, 0), At: metav1.Unix(200, 0)}}
		s.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, LastTransitionTime: before}}
		test.change(s)
		require.Equal(t, test.want, RollbackNote(s.Volume, &v1alpha1.ShardMapSpec{ReplicationFactor: 2}, s.rollback) != "", name)
	}
}
