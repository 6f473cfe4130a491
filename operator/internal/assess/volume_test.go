package assess

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// volumeAt is a volume at generation 5 on nodes a, b and c, of which none has reported it.
func volumeAt(t *testing.T) *ObservedVolume {
	o := formed(t)
	volume := apitest.Volume("v", 256, 3)
	volume.Generation = 5
	return &ObservedVolume{Volume: volume, Cluster: o.Cluster, Map: o.Map, Reports: o.Reports}
}

func (o *ObservedVolume) hear(report v1alpha1.VolumeReport, nodes ...string) {
	report.ID = o.Volume.Spec.ID
	for _, node := range nodes {
		o.Reports[node].Volumes = []v1alpha1.VolumeReport{{ID: v1alpha1.NewID(1), Generation: 99}, report}
	}
}

func TestWhenAnAttachmentIsReady(t *testing.T) {
	for name, c := range map[string]struct {
		overdue, othersDown, ready bool
		exporters                  []string
	}{
		"all export":                       {exporters: []string{"a", "b", "c"}, ready: true},
		"the others are up and on the way": {exporters: []string{"b"}},
		"the others are late":              {exporters: []string{"b"}, overdue: true, ready: true},
		"the others are down":              {exporters: []string{"b"}, othersDown: true, ready: true},
		"the first is silent":              {exporters: []string{"c"}, overdue: true, ready: true},
		"only gateways that are down":      {exporters: []string{"a", "c"}, overdue: true, othersDown: true},
		"none exports":                     {overdue: true},
	} {
		t.Run(name, func(t *testing.T) {
			o := volumeAt(t)
			apitest.Attach(o.Volume, "host", false, "b", "a", "c")
			o.hear(v1alpha1.VolumeReport{Generation: 4}, "a", "b", "c")
			o.hear(v1alpha1.VolumeReport{Generation: 5}, c.exporters...)
			o.Overdue = c.overdue
			o.Cluster.Status.Nodes[0].Up, o.Cluster.Status.Nodes[2].Up = !c.othersDown, !c.othersDown

			o.Volume.Status = o.Status()
			attachment := o.Volume.Status.Attachments[0]
			require.Equal(t, c.ready, attachment.Ready)
			require.Len(t, attachment.Paths, 3)
			require.Equal(t, "b", attachment.Paths[0].Node)

			o.Volume.Generation++
			require.Equal(t, attachment, o.Status().Attachments[0], "a later change takes no export back")
		})
	}
}

func TestPathsTakeTheSubnetsInTurnAndEachAddressKeepsItsTransport(t *testing.T) {
	o := volumeAt(t)
	apitest.Attach(o.Volume, "host", false, "a", "b")
	for i := range o.Map.Status.Endpoints {
		o.Map.Status.Endpoints[i].Endpoint = v1alpha1.Endpoint{
			NVMePort: 4460, NVMeTLSPort: 4462, Storage: []v1alpha1.StorageAddress{{Address: "10.1.0.1", RDMA: true}, {Address: "10.2.0.1"}},
		}
	}
	require.Equal(t, []v1alpha1.Path{
		{Node: "a", Port: 4460, Address: "10.1.0.1", RDMA: true, FallbackAddress: "10.2.0.1"},
		{Node: "b", Port: 4460, Address: "10.2.0.1", FallbackAddress: "10.1.0.1", FallbackRDMA: true},
	}, o.Status().Attachments[0].Paths)

	o.Volume.Spec.Attachments[0].TLS = true
	require.Equal(t, []v1alpha1.Path{
		{Node: "a", Port: 4462, Address: "10.1.0.1", FallbackAddress: "10.2.0.1"},
		{Node: "b", Port: 4462, Address: "10.2.0.1", FallbackAddress: "10.1.0.1"},
	}, o.Status().Attachments[0].Paths, "RDMA would carry the data in the clear")
}

func TestAnEvictedNodeBlocksNeitherFenceNorDelete(t *testing.T) {
	o := volumeAt(t)
	o.hear(v1alpha1.VolumeReport{Generation: 5, Fenced: 5, Purged: true}, "a", "b")
	evict(o.Map, "c")
	hold := func(node string, stamp v1alpha1.ID) {
		o.Reports[node].Maps[0].Version, o.Reports[node].Maps[0].Stamp = o.Map.Spec.Version, stamp
	}
	hold("a", o.Map.Spec.Stamp())
	require.Zero(t, o.Status().FencedGeneration, "b spoke of the version before")
	hold("b", "another")
	require.Zero(t, o.Status().FencedGeneration, "b spoke of another lineage")
	hold("b", o.Map.Spec.Stamp())
	require.EqualValues(t, 5, o.Status().FencedGeneration)
	o.Volume.Spec.DeleteData = true
	require.True(t, o.Gone())

	for _, node := range []string{"c", "z"} {
		o.Map.Spec.Shards[0].InSync = []v1alpha1.ID{storeOf("a"), storeOf(node)}
		require.Zero(t, o.Status().FencedGeneration, "%s is in sync, though not active", node)
		require.False(t, o.Gone())
	}
}

func TestAFenceNeedsEveryActiveStore(t *testing.T) {
	o := volumeAt(t)
	o.hear(v1alpha1.VolumeReport{Generation: 5, Fenced: 5}, "a", "b")
	require.Zero(t, o.Status().FencedGeneration)

	o.hear(v1alpha1.VolumeReport{Generation: 5, Fenced: 4}, "c")
	o.Volume.Status = o.Status()
	require.EqualValues(t, 4, o.Volume.Status.FencedGeneration)

	o.hear(v1alpha1.VolumeReport{Generation: 5, Fenced: 5}, "c")
	require.EqualValues(t, 5, o.Status().FencedGeneration)

	o.Reports["c"].Store = storeOf("z")
	require.EqualValues(t, 4, o.Status().FencedGeneration, "another store on that node is no witness")
}

func TestAnObjectOlderThanItsDataProvesNothing(t *testing.T) {
	o := volumeAt(t)
	apitest.Attach(o.Volume, "host", true, "a")
	o.hear(v1alpha1.VolumeReport{Generation: 9, Fenced: 9}, "a", "b", "c")
	status := o.Status()
	apitest.HasCondition(t, status.Conditions, v1alpha1.ConditionReady, "OlderThanData")
	require.Zero(t, status.FencedGeneration)
	require.Empty(t, status.Attachments)
}

func TestWhenAnObjectMayGo(t *testing.T) {
	o := volumeAt(t)
	o.Volume.Status = o.Status()
	o.hear(v1alpha1.VolumeReport{Generation: 5, Purged: true}, "a", "b")
	o.Volume.Spec.DeleteData = true
	require.False(t, o.Gone())
	apitest.HasCondition(t, o.Status().Conditions, v1alpha1.ConditionReady, "Deleting", `node ["c"]`)

	o.hear(v1alpha1.VolumeReport{Generation: 5, Purged: true}, "c")
	require.True(t, o.Gone())

	o.Map = nil
	require.False(t, o.Gone(), "the order must outlast a lost map")
	o.Volume.Status.ClusterID = ""
	require.True(t, o.Gone(), "no cluster ever took it up")
	o.Volume.Spec.DeleteData = false
	require.False(t, o.Gone())
}

func TestVolumesThatNoEngineTakes(t *testing.T) {
	for reason, change := range map[string]func(*ObservedVolume){
		"NoCluster":    func(o *ObservedVolume) { o.Cluster = nil },
		"NoShardMap":   func(o *ObservedVolume) { o.Map = nil },
		"OtherCluster": func(o *ObservedVolume) { o.Volume.Status.ClusterID = "earlier" },
		"DuplicateID":  func(o *ObservedVolume) { o.Original = apitest.Volume("first", 256, 3) },
		"Refused":      func(o *ObservedVolume) { o.hear(v1alpha1.VolumeReport{Error: `Volume "v" was refused.`}, "b") },
	} {
		o := volumeAt(t)
		o.hear(v1alpha1.VolumeReport{Generation: 5}, "a")
		change(o)
		apitest.HasCondition(t, o.Status().Conditions, v1alpha1.ConditionReady, reason, `Volume "v"`)
	}
}

func TestASnapshotIsReadyOnceEveryStoreHasTakenIt(t *testing.T) {
	o := volumeAt(t)
	snapshot := &v1alpha1.Snapshot{ObjectMeta: o.Volume.ObjectMeta, Spec: v1alpha1.SnapshotSpec{
		Cluster: "main", ID: o.Volume.Spec.ID, ReplicationFactor: 3, Origin: v1alpha1.Origin{Kind: v1alpha1.KindVolume, Name: "data"},
	}}
	o.Volume = snapshot.AsVolume()
	o.hear(v1alpha1.VolumeReport{Generation: 5, Taken: true}, "a", "b")
	apitest.HasCondition(t, o.Status().Conditions, v1alpha1.ConditionReady, "Pending", `Snapshot "v": not every storage node`)
	o.hear(v1alpha1.VolumeReport{Generation: 5, Late: true}, "c")
	apitest.HasCondition(t, o.Status().Conditions, v1alpha1.ConditionReady, v1alpha1.ReasonLate, `after Volume "data" was cut again`)

	o.hear(v1alpha1.VolumeReport{Generation: 5, Taken: true}, "c")
	o.Reports["c"].Maps[0].Version--
	require.False(t, o.Status().Taken, "c spoke of the version before")
	o.Reports["c"].Maps[0].Version++
	snapshot.SetStatus(o.Status())
	o.Volume = snapshot.AsVolume()
	o.hear(v1alpha1.VolumeReport{Generation: 5, Late: true}, "c")
	apitest.HasCondition(t, o.Status().Conditions, v1alpha1.ConditionReady, "Stored")
}
