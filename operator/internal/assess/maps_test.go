package assess

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func TestAnotherMapIsMadeOnceAndCountsOnlyWhileItIsUsed(t *testing.T) {
	o := formed(t)
	require.Nil(t, o.LackingMap())
	o.Volumes = []v1alpha1.Volume{{Spec: v1alpha1.VolumeSpec{Cluster: o.Cluster.Name, ReplicationFactor: 2}}}
	spec := o.LackingMap()
	require.Len(t, spec.Shards[0].InSync, 2)
	require.EqualValues(t, 1, spec.Plan.MinCopies)

	report := o.Reports[spec.Members[0].Node]
	report.Maps = append(report.Maps, v1alpha1.MapReport{ReplicationFactor: 2, Version: 5})
	require.Nil(t, o.LackingMap(), "a second first map would count stale copies as in sync")

	o.UseMaps([]v1alpha1.ShardMap{{Spec: *spec}, *o.Map})
	require.EqualValues(t, 3, o.Map.Spec.ReplicationFactor)
	require.Len(t, o.mapsInUse(), 2)
	o.Volumes = nil
	require.Len(t, o.mapsInUse(), 1)
	report.Maps[1].MappedBytes = 4096
	require.Len(t, o.mapsInUse(), 2, "a snapshot is left")
}

func TestMapsAreAlignedOnlyInAClusterThatNewEnginesFormed(t *testing.T) {
	for _, areNew := range []bool{false, true} {
		o := serving("a", "b", "c")
		o.HasOnlyNewPods = areNew
		members, _ := o.Form()
		require.Equal(t, areNew, o.FirstMap(members).Plan.Aligned)

		o = formed(t)
		o.Map.Spec.Plan.Aligned, o.HasOnlyNewPods = areNew, true
		o.Volumes = []v1alpha1.Volume{{Spec: v1alpha1.VolumeSpec{Cluster: o.Cluster.Name, ReplicationFactor: 2}}}
		require.Equal(t, areNew, o.LackingMap().Plan.Aligned, "a later map follows the first")
	}
}

func TestPinnedDataKeepsADeselectedNode(t *testing.T) {
	o := formed(t)
	node := o.Map.Spec.Members[0].Node
	o.Cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: node}}
	require.True(t, o.leaving(node))
	o.Reports[node].Pool = &v1alpha1.PoolReport{PinnedBytes: 4096}
	require.False(t, o.leaving(node))
	require.Contains(t, o.misplaced()[0].Message, "only copy of pinned volumes")
}
