package drives

import (
	"context"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/kube"
)

func TestOnlyAStoreThatTheMapHasDroppedIsExpendable(t *testing.T) {
	shardMap := v1alpha1.ShardMap{Spec: v1alpha1.ShardMapSpec{
		ClusterID: "ours", ReplicationFactor: 3, Version: 7,
		Members: []v1alpha1.Member{{Store: "in"}, {Store: "out"}}, Shards: []v1alpha1.Shard{{InSync: []v1alpha1.ID{"in"}}},
	}}
	maps := []v1alpha1.ShardMap{shardMap}
	require.True(t, isExpendable("out", "ours", nil, maps))
	require.True(t, isExpendable("out", "ours", map[uint32]uint64{3: 7}, maps))
	require.False(t, isExpendable("out", "ours", map[uint32]uint64{3: 8}, maps), "the map is from a backup")
	require.False(t, isExpendable("out", "ours", map[uint32]uint64{3: 7, 1: 1}, maps), "a map is missing")
	require.False(t, isExpendable("in", "ours", nil, maps))
	require.False(t, isExpendable("unknown", "ours", nil, maps), "the map may be from a backup")
	require.False(t, isExpendable("out", "another", nil, maps))
	require.False(t, isExpendable("out", "ours", nil, nil))
}

func TestAPinnedVolumeKeepsItsStoreUntilItsDeleteIsOrdered(t *testing.T) {
	store := v1alpha1.NewID(1)
	volume := &v1alpha1.Volume{Spec: v1alpha1.VolumeSpec{ID: v1alpha1.NewID(1000), Pinned: &v1alpha1.Member{Store: store}}}
	ids, volumes := []v1alpha1.ID{volume.Spec.ID}, []*v1alpha1.Volume{volume}
	require.False(t, allDeleted(ids, nil))
	for _, volume.Spec.DeleteData = range []bool{false, true} {
		target := claim.Target{Store: store, Replaceable: true}
		target.Pin(volumes)
		require.Equal(t, volume.Spec.DeleteData, target.Replaceable)
		require.Equal(t, volume.Spec.DeleteData, allDeleted(ids, volumes))
	}
}

func TestANewStoreLeavesOutDrainedAndFailingDrives(t *testing.T) {
	plan := &claim.Plan{Findings: []claim.Finding{{Drain: true}, {Ailment: "it is unreliable"}, {}}}
	var specs []*enginepb.DriveSpec
	for i, path := range []string{"drained", "failing", "sound"} {
		plan.Findings[i].LocalPath = path
		specs = append(specs, &enginepb.DriveSpec{Path: path, Role: enginepb.Role_ROLE_CAPACITY})
	}
	require.Equal(t, specs[2:], withoutLeaving(specs, plan))
	require.Equal(t, specs[:2], withoutLeaving(specs[:2], plan), "a store needs one")
}

// oneNode is an API with one StorageNode.
type oneNode struct {
	client.Client
	status v1alpha1.StorageNodeStatus
}

func (o oneNode) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*v1alpha1.StorageNodeList).Items = []v1alpha1.StorageNode{{Status: o.status}}
	return nil
}

// peerPort holds a port on loopback, which takes connections or refuses them.
func peerPort(t *testing.T, listens bool) int32 {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = syscall.Close(socket) })
	require.NoError(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	if listens {
		require.NoError(t, syscall.Listen(socket, 1))
	}
	name, err := syscall.Getsockname(socket)
	require.NoError(t, err)
	return int32(name.(*syscall.SockaddrInet4).Port)
}

func TestNothingIsGivenUpWhileAShardHasNoCopyThatIsUp(t *testing.T) {
	for name, c := range map[string]struct {
		store                     v1alpha1.ID
		ready, listens, abandoned bool
		drive, whole              bool
	}{
		"the in-sync copy serves":        {store: "in", ready: true, listens: true, drive: true, whole: true},
		"its drives have died":           {store: "in", listens: true},
		"its node died with a good word": {store: "in", ready: true},
		"its node has another store":     {store: "new", ready: true, listens: true},
		"it is abandoned":                {store: "in", abandoned: true, drive: true},
	} {
		t.Run(name, func(t *testing.T) {
			report := v1alpha1.StorageNodeStatus{ClusterID: "ours", Store: c.store, Endpoint: v1alpha1.Endpoint{Address: "127.0.0.1", PeerPort: peerPort(t, c.listens)}}
			v1alpha1.SetCondition(&report.Conditions, 0, v1alpha1.ConditionReady, c.ready, "Any", "")
			maps := []v1alpha1.ShardMap{{Spec: v1alpha1.ShardMapSpec{ClusterID: "ours", Shards: []v1alpha1.Shard{{InSync: []v1alpha1.ID{"in"}}}}}}
			if c.abandoned {
				maps[0].Spec.Plan.Abandoned = []v1alpha1.ID{"in"}
			}
			for salvage, want := range map[enginepb.Salvage]bool{enginepb.Salvage_SALVAGE_WITHOUT_MISSING_DRIVES: c.drive, enginepb.Salvage_SALVAGE_START_AFRESH: c.whole} {
				s := &salvager{api: kube.API{Client: oneNode{status: report}}, failures: &failureTracker{outage: outage{salvage: salvage}}}
				plan := &claim.Plan{Target: claim.Target{ClusterID: "ours"}}
				require.Equal(t, want, s.othersServe(t.Context(), plan, maps, nil), salvage)
				require.Equal(t, want, plan.Hold.Message == "", "it says why it waits")
			}
		})
	}
}

func TestAnEmptyMapHoldsNoSalvageUp(t *testing.T) {
	for name, c := range map[string]struct {
		own     int32
		mapped  int64
		volumes []*v1alpha1.Volume
		want    bool
	}{
		"it is empty":              {own: 3, want: true},
		"it is the cluster's own":  {own: 2},
		"the own map is not known": {},
		"a node reports data":      {own: 3, mapped: 1},
		"a volume uses it":         {own: 3, volumes: []*v1alpha1.Volume{{Spec: v1alpha1.VolumeSpec{ReplicationFactor: 2}}}},
	} {
		report := v1alpha1.StorageNodeStatus{
			ClusterID: "ours", Store: "in", Endpoint: v1alpha1.Endpoint{Address: "127.0.0.1", PeerPort: peerPort(t, true)},
			Maps: []v1alpha1.MapReport{{ReplicationFactor: 2, MappedBytes: c.mapped}},
		}
		v1alpha1.SetCondition(&report.Conditions, 0, v1alpha1.ConditionReady, true, "Any", "")
		maps := []v1alpha1.ShardMap{
			{Spec: v1alpha1.ShardMapSpec{ClusterID: "ours", ReplicationFactor: 3, Shards: []v1alpha1.Shard{{InSync: []v1alpha1.ID{"in"}}}}},
			{Spec: v1alpha1.ShardMapSpec{ClusterID: "ours", ReplicationFactor: 2, Shards: []v1alpha1.Shard{{InSync: []v1alpha1.ID{"replaced"}}}}},
		}
		s := &salvager{api: kube.API{Client: oneNode{status: report}}, failures: &failureTracker{}}
		plan := &claim.Plan{Target: claim.Target{ClusterID: "ours", ReplicationFactor: c.own}}
		require.Equal(t, c.want, s.othersServe(t.Context(), plan, maps, c.volumes), name)
	}
}

func TestAStoreIsNotUpByAnAddressThatAnotherReports(t *testing.T) {
	shared, nodes := peerPort(t, true), &v1alpha1.StorageNodeList{Items: make([]v1alpha1.StorageNode, 3)}
	for i, name := range []string{"dead", "heir", "apart"} {
		node := &nodes.Items[i]
		node.Name = name
		node.Status = v1alpha1.StorageNodeStatus{ClusterID: "ours", Store: v1alpha1.ID(name), Endpoint: v1alpha1.Endpoint{Address: "127.0.0.1", PeerPort: shared}}
		v1alpha1.SetCondition(&node.Status.Conditions, 0, v1alpha1.ConditionReady, true, "Any", "")
	}
	nodes.Items[2].Status.Endpoint.PeerPort = peerPort(t, true)
	require.ElementsMatch(t, []v1alpha1.ID{"apart"}, servingStores(t.Context(), nodes, "ours").UnsortedList())
	nodes.Items[0].Status.Conditions[0].Status = "Unknown"
	require.ElementsMatch(t, []v1alpha1.ID{"apart", "heir"}, servingStores(t.Context(), nodes, "ours").UnsortedList())
}
