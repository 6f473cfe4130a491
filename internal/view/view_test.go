package view

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// threeNodes has the volume "shared" on a, b and c, and "pinned" on c. A store is named as its node is.
func threeNodes() *Cluster {
	stores := []v1alpha1.ID{"a", "b", "c"}
	c := &Cluster{Maps: []v1alpha1.ShardMap{{Spec: v1alpha1.ShardMapSpec{
		ReplicationFactor: 3, Active: slices.Clone(stores), Shards: []v1alpha1.Shard{{InSync: slices.Clone(stores)}},
		Plan: v1alpha1.Plan{MinCopies: 2, Shards: []v1alpha1.PlannedShard{{Homes: stores}}},
	}}}}
	c.Spec.ReplicationFactor = 3
	v1alpha1.SetCondition(&c.Status.Conditions, 0, v1alpha1.ConditionReady, true, "Serving", "")
	for _, store := range stores {
		c.Maps[0].Spec.Members = append(c.Maps[0].Spec.Members, v1alpha1.Member{Store: store, Node: string(store)})
		c.Status.Nodes = append(c.Status.Nodes, v1alpha1.ClusterNode{Name: string(store), Up: true})
	}
	c.Volumes = []v1alpha1.Volume{
		{ObjectMeta: metav1.ObjectMeta{Name: "shared"}, Spec: v1alpha1.VolumeSpec{ReplicationFactor: 3}},
		{ObjectMeta: metav1.ObjectMeta{Name: "pinned"}, Spec: v1alpha1.VolumeSpec{ReplicationFactor: 1, Pinned: &v1alpha1.Member{Store: "c", Node: "c"}}},
	}
	return c
}

func (c *Cluster) evict(store v1alpha1.ID) {
	spec, is := &c.Maps[0].Spec, func(other v1alpha1.ID) bool { return other == store }
	spec.Active, spec.Shards[0].InSync = slices.DeleteFunc(spec.Active, is), slices.DeleteFunc(spec.Shards[0].InSync, is)
}

func TestFailuresUseUpTheMarginsWithNoWordFromTheOperator(t *testing.T) {
	c := threeNodes()
	status := c.Sum(nil)
	assert.Equal(t, Healthy, status.State)
	assert.Equal(t, []Margin{{3, 1, 1, 2}, {1, 1, 0, 0}}, status.Margins)
	assert.Empty(t, status.Problems)

	c.evict("c")
	status = c.Sum(nil)
	assert.Equal(t, Degraded, status.State)
	assert.Equal(t, 2, status.NodesUp)
	assert.Equal(t, []Margin{{3, 1, 0, 1}, {1, 1, -1, -1}}, status.Margins)
	require.Len(t, status.Problems, 1)
	assert.Equal(t, "c", status.Problems[0].Node)
	assert.Equal(t, []string{"shared", "pinned"}, status.Problems[0].Volumes)

	c.evict("b")
	status = c.Sum(nil)
	assert.Equal(t, Unavailable, status.State)
	assert.Equal(t, Margin{3, 1, -1, 0}, status.Margins[0])
	assert.Equal(t, []string{"shared"}, status.Problems[0].Volumes)
}

func TestANodeThatIsDownCountsBeforeItsEviction(t *testing.T) {
	c := threeNodes()
	c.Status.Nodes[0].Up = false
	c.Status.Problems = []v1alpha1.Problem{{Condition: v1alpha1.ConditionHealthy, Node: "a", Message: "Bring it back."}}
	status := c.Sum(nil)
	assert.Equal(t, Degraded, status.State)
	assert.Equal(t, []Problem{{c.Status.Problems[0], []string{"shared"}}}, status.Problems)
}

func TestAShardThatMovesIsNotDegraded(t *testing.T) {
	c := threeNodes()
	spec := &c.Maps[0].Spec
	spec.Members, spec.Active = append(spec.Members, v1alpha1.Member{Store: "d", Node: "d"}), append(spec.Active, "d")
	spec.Plan.Shards[0].Homes[0] = "d"
	assert.Equal(t, Healthy, c.Sum(nil).State)
}

func TestVolumesHaveTheirPresentClaimsAndPods(t *testing.T) {
	persistent := func(handle, claim string, phase corev1.PersistentVolumePhase) (pv corev1.PersistentVolume) {
		pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: v1alpha1.CSIDriverName, VolumeHandle: handle}
		pv.Spec.ClaimRef, pv.Status.Phase = &corev1.ObjectReference{Namespace: "shop", Name: claim}, phase
		return pv
	}
	pod := func(namespace, name string, phase corev1.PodPhase, source corev1.VolumeSource) (pod corev1.Pod) {
		pod.Namespace, pod.Name, pod.Status.Phase = namespace, name, phase
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
		return pod
	}
	named := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "db-data"}}
	list := threeNodes().ListVolumes(
		[]corev1.PersistentVolume{persistent("shared", "db-data", corev1.VolumeBound), persistent("pinned", "db-data", corev1.VolumeReleased)},
		[]corev1.Pod{
			pod("shop", "db", corev1.PodRunning, corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}),
			pod("shop", "backup", corev1.PodPending, named),
			pod("shop", "ended", corev1.PodSucceeded, named),
			pod("other", "stranger", corev1.PodRunning, named),
		})
	empty := Content{DataBytes: new(int64), ExclusiveBytes: new(int64)}
	assert.Equal(t, []Volume{
		{Name: "pinned", State: Healthy, Copies: 1, ReplicationFactor: 1, Content: empty},
		{Name: "shared", Namespace: "shop", Claim: "db-data", Pods: []string{"db", "backup"}, State: Healthy, Copies: 3, ReplicationFactor: 3, Content: empty},
	}, list)
}

func TestAStatusThatIsNotRenewedIsUnknown(t *testing.T) {
	c := threeNodes()
	c.Status.ObservedAt, c.Status.Usage = metav1.Unix(1000, 0), &v1alpha1.ClusterUsage{StoredBytes: 1}
	c.Now = time.Unix(1020, 0)
	assert.Equal(t, Healthy, c.Sum(nil).State)
	assert.Zero(t, c.Sum(nil).Space.StaleSince)

	c.Now = time.Unix(1300, 0)
	status := c.Sum(nil)
	assert.Equal(t, Unknown, status.State)
	assert.Equal(t, [2]int{0, 3}, [2]int{status.NodesUp, status.NodesUnknown})
	assert.Empty(t, status.Margins)
	assert.Equal(t, time.Unix(1000, 0), status.Space.StaleSince)
	assert.Contains(t, status.Problems[0].Message, "the operator last reported 5m ago")
	for _, volume := range c.ListVolumes(nil, nil) {
		assert.Equal(t, Unknown, volume.State)
		assert.Nil(t, volume.DataBytes)
	}

	c.evict("b")
	c.evict("c")
	assert.Equal(t, Unavailable, c.Sum(nil).State, "the shard map is current")
}

func TestAVolumesStateCountsItsPathsAndRefusedWrites(t *testing.T) {
	c := threeNodes()
	paths := []v1alpha1.Path{{Node: "x", Exported: true}, {Node: "y", Exported: true}, {Node: "z", Exported: true}}
	c.Volumes = c.Volumes[:1]
	c.Volumes[0].Spec.ID, c.Volumes[0].Status.Attachments = "1", []v1alpha1.AttachmentStatus{{Ready: true, Paths: paths}, {}}
	expect := func(cluster, volume State, usable int, reasons ...string) {
		t.Helper()
		status, listed := c.Sum(nil), c.ListVolumes(nil, nil)[0]
		assert.Equal(t, []any{cluster, volume, usable, 3}, []any{status.State, listed.State, listed.Paths, listed.PlannedPaths})
		require.Len(t, status.Problems, len(reasons))
		for i, problem := range status.Problems {
			assert.Equal(t, reasons[i], problem.Reason)
			assert.Equal(t, []string{"shared"}, problem.Volumes)
		}
	}
	expect(Healthy, Healthy, 3)
	paths[0].Connected, paths[1].Connected = new(true), new(false)
	assert.Zero(t, c.ListVolumes(nil, nil)[0].Connections)
	paths[2].Connected = new(true)
	assert.Equal(t, 2, c.ListVolumes(nil, nil)[0].Connections)
	c.Volumes[0].Annotations = map[string]string{v1alpha1.ShutDownAnnotation: v1alpha1.ShutDownValue("host", nil)}
	c.Volumes[0].Spec.Attachments = []v1alpha1.Attachment{{Host: "host"}}
	expect(Degraded, Unavailable, 3, "FilesystemShutDown")
	c.Volumes[0].Annotations = nil
	v1alpha1.SetCondition(&c.Status.Conditions, 0, v1alpha1.ConditionPoolFull, true, "PoolFull", "")
	expect(Full, Healthy, 3)
	assert.True(t, c.Sum(nil).RefusesWrites)
	c.Status.Conditions, c.Status.RefusedVolumes = c.Status.Conditions[:1], []v1alpha1.ID{"1"}
	expect(Full, Full, 3, "WritesRefused")
	c.Status.RefusedVolumes, paths[0].Down, paths[1].Exported = nil, true, false
	expect(Degraded, Degraded, 1, "PathsMissing")
	paths[2].Down = true
	expect(Unavailable, Unavailable, 0, "NoPath")
}

func TestASlowNodeDegradesTheCluster(t *testing.T) {
	c := threeNodes()
	c.Status.Problems = []v1alpha1.Problem{{Condition: v1alpha1.ConditionHealthy, Reason: "NodeSlow", Node: "a"}}
	assert.Equal(t, Degraded, c.Sum(nil).State)
}
