package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"orlop.io/orlop/api/v1alpha1"
)

func TestWhenANodeIsDead(t *testing.T) {
	says := func(node *corev1.Node, status corev1.ConditionStatus) {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.Unix(100, 0)}}
	}
	for name, c := range map[string]struct {
		change func(*Evidence)
		at     int64
		doubt  string
	}{
		"silent and evicted":     {change: func(*Evidence) {}, at: 160},
		"noticed late":           {change: func(e *Evidence) { e.Noticed = time.Unix(500, 0) }, at: 520},
		"it has no drives":       {change: func(e *Evidence) { e.Map.Members = nil }, at: 160},
		"evicted, most silent":   {change: func(e *Evidence) { says(&e.Nodes[1], corev1.ConditionUnknown) }, at: 160},
		"no drives, most silent": {change: func(e *Evidence) { e.Map.Members = nil; says(&e.Nodes[1], corev1.ConditionUnknown) }, doubt: "most nodes"},
		"turned off":             {change: func(e *Evidence) { *e.Cluster.Spec.WorkloadFailover.Enabled = false }, doubt: "is off"},
		"not ready":              {change: func(e *Evidence) { says(e.Node, corev1.ConditionFalse) }, doubt: "kubelet reports"},
		"no condition":           {change: func(e *Evidence) { e.Node.Status.Conditions = nil }, doubt: "kubelet reports"},
		"its engine is heard":    {change: func(e *Evidence) { e.Map.Active = []v1alpha1.ID{"1"} }, doubt: "not evicted"},
		"it has a last copy":     {change: func(e *Evidence) { e.Map.Shards = []v1alpha1.Shard{{InSync: []v1alpha1.ID{"1"}}} }, doubt: "not ready"},
		"it has handed over":     {change: func(e *Evidence) { e.HandingOver = []string{"a"} }, doubt: "still reach it"},
		"it is slow": {doubt: "still reach it", change: func(e *Evidence) {
			e.StorageNodes = []v1alpha1.StorageNode{{ObjectMeta: e.Node.ObjectMeta, Status: v1alpha1.StorageNodeStatus{Slow: true}}}
		}},
		"it has handed over, and died": {at: 160, change: func(e *Evidence) {
			e.HandingOver, e.Map.Active = []string{"a"}, []v1alpha1.ID{"2"}
			e.StorageNodes = []v1alpha1.StorageNode{{Status: v1alpha1.StorageNodeStatus{Store: "2", Unreachable: []v1alpha1.UnreachablePeer{{Store: "1"}}}}}
		}},
		"storage is down": {change: func(e *Evidence) { e.Cluster.Status.Conditions = nil }, doubt: "not ready"},
	} {
		e := &Evidence{
			Noticed: time.Unix(101, 0), Nodes: make([]corev1.Node, 2), Cluster: &v1alpha1.StorageCluster{},
			Map: &v1alpha1.ShardMapSpec{Members: []v1alpha1.Member{{Store: "1", Node: "a"}}},
		}
		e.Node, e.Nodes[0].Name = &e.Nodes[0], "a"
		says(e.Node, corev1.ConditionUnknown)
		e.Cluster.Spec.WorkloadFailover = v1alpha1.WorkloadFailover{Enabled: new(true), After: &metav1.Duration{Duration: time.Minute}}
		v1alpha1.SetCondition(&e.Cluster.Status.Conditions, 0, v1alpha1.ConditionReady, true, "Serving", "")
		c.change(e)

		at, doubt := e.DeadAt()
		require.Contains(t, doubt, c.doubt, name)
		if c.doubt == "" {
			require.Empty(t, doubt, name)
			require.Equal(t, c.at, at.Unix(), name)
		}
	}
}

func TestInlineNetworkVolumesKeepAPod(t *testing.T) {
	stays := func(source corev1.VolumeSource) string {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Volumes: []corev1.Volume{{Name: "extra", VolumeSource: source}}}}
		pod.OwnerReferences = []metav1.OwnerReference{{Controller: new(true)}}
		workloads := []Workload{{Pod: pod, Volumes: []string{"data"}}}
		Sort(workloads)
		return workloads[0].Stays
	}
	for _, source := range []corev1.VolumeSource{
		{ISCSI: &corev1.ISCSIVolumeSource{}}, {FC: &corev1.FCVolumeSource{}}, {NFS: &corev1.NFSVolumeSource{}}, {CSI: &corev1.CSIVolumeSource{}}, {},
	} {
		require.Contains(t, stays(source), `cannot fence its volume "extra"`)
	}
	for _, source := range []corev1.VolumeSource{
		{EmptyDir: &corev1.EmptyDirVolumeSource{}}, {Projected: &corev1.ProjectedVolumeSource{}}, {Ephemeral: &corev1.EphemeralVolumeSource{}},
	} {
		require.Empty(t, stays(source))
	}
}

func TestWhichPodsStay(t *testing.T) {
	owned := func(tolerations ...corev1.Toleration) *corev1.Pod {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: tolerations}}
		pod.OwnerReferences = []metav1.OwnerReference{{Controller: new(true)}}
		return pod
	}
	workloads := []Workload{
		{Pod: owned(corev1.Toleration{Operator: corev1.TolerationOpExists, TolerationSeconds: new(int64(300))}), Volumes: []string{"free"}},
		{Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}}, Volumes: []string{"ending"}},
		{Pod: owned(), Volumes: []string{"second"}},
		{Pod: owned(), Volumes: []string{"second", "bare"}},
		{Pod: &corev1.Pod{}, Volumes: []string{"bare"}},
		{Pod: owned(corev1.Toleration{Operator: corev1.TolerationOpExists}), Volumes: []string{"tolerant"}},
		{Pod: owned(), Volumes: []string{"mixed"}, ForeignClaim: "nfs"},
	}
	require.Equal(t, sets.New("second", "bare", "tolerant", "mixed"), Sort(workloads))
	for i, phrase := range []string{"", "", "shares", "shares", "no controller", "for ever", `"nfs"`} {
		require.Contains(t, workloads[i].Stays, phrase)
		require.Equal(t, phrase == "", workloads[i].Stays == "")
	}
}
