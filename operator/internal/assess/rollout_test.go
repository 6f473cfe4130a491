package assess

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

type rollout struct {
	*Observed
	pods    []corev1.Pod
	isWhole bool
}

func (r *rollout) pod(node string) *corev1.Pod { return &r.pods[node[0]-'a'] }

// run gives a node a pod of that revision, which has reported.
func (r *rollout) run(node, revision string, age time.Duration) {
	began := metav1.NewTime(r.Now.Add(-age))
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: began}}
	*r.pod(node) = corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "pod-" + node, CreationTimestamp: began, Annotations: map[string]string{resources.RevisionAnnotation: revision, resources.FormatAnnotation: "2"}},
		Spec:       corev1.PodSpec{NodeName: node},
		Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "agent", State: running}, {Name: "engine", State: running}}},
	}
	r.Reports[node].PodRevision = revision
}

func (r *rollout) crash(node string) {
	r.pod(node).Status.ContainerStatuses[1].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 3}}
}

// rolling is a cluster with a spare node, whose pods are all old.
func rolling(t *testing.T) *rollout {
	r := &rollout{formed(t, "d"), make([]corev1.Pod, 4), true}
	r.PodRevision = "new"
	for _, node := range r.Nodes {
		r.run(node.Name, "old", time.Hour)
	}
	return r
}

// rebuild lets a node stay away until the others have its copies.
func (o *Observed) rebuild(t *testing.T, node string) {
	evict(o.Map, node)
	o.pass()
	o.Now = o.Now.Add(11 * time.Minute)
	o.pass()
	for i, shard := range o.Map.Spec.Plan.Shards {
		o.Map.Spec.Shards[i].InSync, o.Map.Spec.Shards[i].Primary = slices.Clone(shard.Homes), shard.Homes[0]
	}
	o.pass()
	require.False(t, o.Map.Spec.IsHome(storeOf(node)))
}

// wants checks which pod is restarted next, if any, and what the status says.
func (r *rollout) wants(t *testing.T, next, reason string, phrases ...string) {
	t.Helper()
	r.PlaceGuards(nil)
	name := ""
	if pod := r.PlanRollout(r.pods, r.isWhole); pod != nil {
		name = pod.Name
	}
	problem := slices.Concat(r.Rollout, []Problem{{}})[0]
	require.Equal(t, []string{next, reason}, []string{name, problem.Reason}, problem.Message)
	for _, phrase := range phrases {
		require.Contains(t, problem.Message, phrase)
	}
}

func TestARebuildHidesNoBrokenPod(t *testing.T) {
	for _, reason := range []string{v1alpha1.ReasonEngineFailed, v1alpha1.ReasonStarting, v1alpha1.ReasonNoDrives, v1alpha1.ReasonStoreMissing} {
		for _, converts := range []bool{false, true} {
			r := rolling(t)
			if r.MayConvert = converts; converts {
				delete(r.pod("d").Annotations, resources.FormatAnnotation)
			}
			r.run("a", "new", time.Minute)
			r.says("a", reason)
			r.rebuild(t, "a")
			if converts && reason == v1alpha1.ReasonStarting {
				r.wants(t, "", "Rolling", "converting")
			} else {
				r.wants(t, "", "Halted", `Node "a"`, "spec.nodeOverrides")
			}

			r.Cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: "a"}}
			r.pass()
			r.wants(t, "pod-b", "Rolling")
		}
	}
}

// pend gives a node a pod as the DaemonSet makes it, for which the scheduler finds no room.
func (r *rollout) pend(node, revision string, age time.Duration) {
	pod := r.pod(node)
	pod.CreationTimestamp, pod.Annotations[resources.RevisionAnnotation] = metav1.NewTime(r.Now.Add(-age)), revision
	term := corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node}}}}
	pod.Spec = corev1.PodSpec{Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
	}}}
	pod.Status = corev1.PodStatus{Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: "1 Insufficient cpu."},
	}}
}

func TestAPodThatCannotBeScheduled(t *testing.T) {
	t.Run("halts the rollout", func(t *testing.T) {
		r := rolling(t)
		r.pend("a", "new", time.Second)
		r.wants(t, "", "Rolling", `Node "a"`)
		r.pend("a", "new", time.Minute)
		r.wants(t, "", "Halted", `Node "a"`, "Insufficient cpu", "Make room")
		r.rebuild(t, "a")
		r.wants(t, "", "Halted", `Node "a"`)
	})
	t.Run("may wait for the pods that it preempts", func(t *testing.T) {
		r := rolling(t)
		r.pend("a", "new", time.Minute)
		r.pod("a").Status.NominatedNodeName = "a"
		r.wants(t, "", "Rolling", `Node "a"`)
	})
	t.Run("is replaced when the change is taken back", func(t *testing.T) {
		r := rolling(t)
		r.pend("c", "new", time.Minute)
		evict(r.Map, "c")
		r.PodRevision = "old"
		r.wants(t, "pod-c", "Rolling", `Node "c"`)
	})
	t.Run("holds nothing up on a node that never had a store", func(t *testing.T) {
		r := rolling(t)
		r.Nodes, r.pods = append(r.Nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "e"}}), append(r.pods, *r.pod("d").DeepCopy())
		r.pend("e", "new", time.Hour)
		r.wants(t, "pod-a", "Rolling")
	})
}

func TestAPodThatATaintWouldKeepAwayStays(t *testing.T) {
	taint := func(r *rollout, key string, effect corev1.TaintEffect) {
		r.node("a").Spec.Taints = []corev1.Taint{{Key: key, Effect: effect}}
	}
	for _, key := range []string{"storage", "node.cilium.io/agent-not-ready"} {
		r := rolling(t)
		taint(r, key, corev1.TaintEffectNoSchedule)
		r.wants(t, "", "Waiting", `Node "a"`, key+":NoSchedule", "spec.tolerations")
		r.crash("a")
		r.wants(t, "", "Waiting", key)
		r.crash("c")
		r.wants(t, "pod-c", "Rolling")

		r.Cluster.Spec.Tolerations = []corev1.Toleration{{Key: key, Operator: corev1.TolerationOpExists}}
		r.wants(t, "pod-a", "Rolling")
	}
	for _, key := range append([]string{corev1.TaintNodeUnschedulable, corev1.TaintNodeDiskPressure, corev1.TaintNodeNotReady}, resources.RemovalTaints...) {
		r := rolling(t)
		taint(r, key, corev1.TaintEffectNoSchedule)
		r.crash("a")
		r.wants(t, "pod-a", "Rolling")
	}

	r := rolling(t)
	taint(r, "storage", corev1.TaintEffectPreferNoSchedule)
	r.wants(t, "pod-a", "Rolling")

	taint(r, "storage", corev1.TaintEffectNoSchedule)
	r.Cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: "a"}}
	r.rebuild(t, "a")
	r.wants(t, "pod-a", "Rolling")
}

func TestARolloutThatKubernetesHoldsUpNamesARemedy(t *testing.T) {
	r := rolling(t)
	r.pod("a").DeletionTimestamp = new(metav1.NewTime(r.Now.Add(-time.Hour)))
	r.wants(t, "", "Halted", "pod-a", "has not ended", "kubelet")

	r.pods, r.isWhole = r.pods[1:], false
	r.wants(t, "", "Rolling", "read its events")
}

func TestRollout(t *testing.T) {
	first := func(r *rollout) { r.run("a", "new", time.Minute) }
	all := func(r *rollout) { first(r); r.run("b", "new", time.Minute); r.run("c", "new", time.Minute) }
	oldFormat := func(r *rollout) { delete(r.pod("c").Annotations, resources.FormatAnnotation) }
	converting := func(r *rollout, reason string) {
		r.MayConvert = true
		oldFormat(r)
		r.run("a", "new", time.Hour)
		r.says("a", reason)
	}
	rebuilt := func(r *rollout) {
		r.Map.Spec.Members = slices.DeleteFunc(r.Map.Spec.Members, func(m v1alpha1.Member) bool { return m.Node == "a" })
	}
	for name, c := range map[string]struct {
		change             func(*rollout)
		next, reason, says string
	}{
		"it begins":                {func(*rollout) {}, "a", "Rolling", "left: 3"},
		"it goes on":               {first, "b", "Rolling", "left: 2"},
		"it has ended":             {all, "", "", ""},
		"a later crash is not its": {func(r *rollout) { all(r); r.crash("c") }, "", "", ""},
		"the last pod is ending": {func(r *rollout) {
			all(r)
			r.run("c", "old", time.Hour)
			r.pod("c").DeletionTimestamp = new(metav1.Now())
		}, "", "Rolling", `"c"`},
		"a pod is ending":             {func(r *rollout) { r.pod("b").DeletionTimestamp = new(metav1.Now()) }, "", "Rolling", `"b"`},
		"a pod is missing":            {func(r *rollout) { r.pods, r.isWhole = r.pods[1:], false }, "", "Rolling", "making a pod"},
		"the new pod is too young":    {func(r *rollout) { r.run("a", "new", 14*time.Second) }, "", "Rolling", `"a"`},
		"the report is the old pod's": {func(r *rollout) { first(r); r.Reports["a"].PodRevision = "old" }, "", "Rolling", `"a"`},
		"it never reports":            {func(r *rollout) { r.run("a", "new", time.Hour); r.Reports["a"].PodRevision = "old" }, "", "Halted", "ten minutes"},
		"the new pod crashes":         {func(r *rollout) { first(r); r.crash("a") }, "", "Halted", "engine ended with status 3"},
		"its store does not open":     {func(r *rollout) { first(r); r.says("a", v1alpha1.ReasonEngineFailed) }, "", "Halted", "engine has failed"},
		"a halt spares idle nodes":    {func(r *rollout) { first(r); r.crash("a"); r.crash("b") }, "", "Halted", `"a"`},
		"a rollback starts with it":   {func(r *rollout) { r.run("c", "bad", time.Minute); r.crash("c"); evict(r.Map, "c") }, "c", "Rolling", `"c"`},
		"the new one resyncs": {func(r *rollout) {
			first(r)
			evict(r.Map, "a")
			r.Map.Spec.Active = append(r.Map.Spec.Active, storeOf("a"))
		}, "", "Waiting", `Node "a" lacks`},
		"one shard is behind": {func(r *rollout) { r.Map.Spec.Shards[0].InSync = r.Map.Spec.Shards[0].InSync[:2] }, "", "Waiting", "lacks 1 shard"},
		"another node is dead": {func(r *rollout) {
			r.node("c").Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}, "", "Waiting", `"c" is not ready`},
		"old pods wait for the order":          {oldFormat, "", "AwaitsOrder", "driveFormat"},
		"a node has converted":                 {func(r *rollout) { converting(r, v1alpha1.ReasonServing) }, "b", "Rolling", `"b"`},
		"a conversion takes long":              {func(r *rollout) { converting(r, v1alpha1.ReasonStarting) }, "", "Rolling", "converting its drives"},
		"a conversion crashes":                 {func(r *rollout) { converting(r, v1alpha1.ReasonStarting); r.crash("a") }, "", "Halted", "status 3"},
		"a rebuild hides no failed conversion": {func(r *rollout) { converting(r, v1alpha1.ReasonEngineFailed); rebuilt(r) }, "", "Halted", "engine has failed"},
		"the map is lost":                      {func(r *rollout) { r.Cluster.Status, r.Map = r.ClusterStatus(), nil }, "", "Waiting", "ShardMap is missing"},
		"another is drained":                   {func(r *rollout) { r.node("c").Spec.Unschedulable = true }, "", "Waiting", "Uncordon"},
	} {
		r := &rollout{formed(t), make([]corev1.Pod, 3), true}
		r.PodRevision = "new"
		for _, node := range []string{"a", "b", "c"} {
			r.run(node, "old", time.Hour)
		}
		c.change(r)
		if r.Map != nil {
			r.PlaceGuards(nil)
		}
		next := ""
		if pod := r.PlanRollout(r.pods, r.isWhole); pod != nil {
			next = pod.Spec.NodeName
		}
		problem := slices.Concat(r.Held, r.Rollout, []Problem{{}})[0]
		require.Equal(t, []string{c.next, c.reason}, []string{next, problem.Reason}, name)
		require.Contains(t, problem.Message, c.says, name)
	}
}

func TestHistoryIsBoundedAndCoversTheLastWeeks(t *testing.T) {
	status, now := &v1alpha1.StorageClusterStatus{Usage: &v1alpha1.ClusterUsage{}}, time.Unix(0, 0)
	for ppm := range int32(100 * 24 * 6) {
		now = now.Add(10 * time.Minute)
		usage := &v1alpha1.ClusterUsage{FullestPPM: ppm}
		status.History, status.Usage = nextHistory(status, usage, now), usage
		require.LessOrEqual(t, len(status.History), 64)
	}
	require.InDelta(t, 29, now.Sub(status.History[0].At.Time).Hours()/24, 1.5)
	require.GreaterOrEqual(t, len(status.History), 32)
	require.True(t, slices.Equal(status.History, nextHistory(status, status.Usage, now.Add(240*time.Hour))), "time alone adds nothing")
	require.Empty(t, nextHistory(status, &v1alpha1.ClusterUsage{CapacityBytes: 1}, now))
}

func TestADrainWaitsForANodePodThatIsEnding(t *testing.T) {
	o := formed(t)
	o.node("b").Spec.Unschedulable, o.Restarting = true, []string{"a"}
	o.PlaceGuards(nil)
	require.Contains(t, o.Guards[1].Waits, `node "a" to come back`)
}

func TestHistoryOutlastsANodesAbsence(t *testing.T) {
	o := formed(t)
	for used := range int64(3) {
		for _, report := range o.Reports {
			report.Pool = &v1alpha1.PoolReport{CapacityBytes: 1000, AvailableBytes: 900 - used, StoredBytes: used}
		}
		o.Now = o.Now.Add(time.Hour)
		o.Cluster.Status = o.ClusterStatus()
	}
	before := o.Cluster.Status.History
	require.NotEmpty(t, before)
	evict(o.Map, "c")
	require.Equal(t, before, o.ClusterStatus().History)
}
