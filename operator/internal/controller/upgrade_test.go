package controller

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

// TestUpgrade takes a cluster of large nodes from drive format 1 to 2. Each step builds on those before it.
func TestUpgrade(t *testing.T) {
	log.SetLogger(logr.Discard())
	s := &suite{Server: apitest.Start(t), cluster: &v1alpha1.StorageCluster{ObjectMeta: named("main")}}
	s.config = s.As(t, "operator")
	run := func(name string, step func(*testing.T)) {
		if !t.Run(name, step) {
			t.FailNow()
		}
	}

	stop := s.startOperator(t)
	run("a new cluster needs no order", s.testNoOrder)
	stop()
	old := s.makeOld(t)
	stop = s.startOperator(t)
	run("the old template and pods stay", func(t *testing.T) { s.testHeld(t, old) })
	run("the command in the message starts the rollout", s.testOrder)
	stop()

	// What a rollback of the CRD prunes.
	require.NoError(t, s.Change(t.Context(), s.cluster, func() { s.cluster.Spec.DriveFormat = 0 }))
	s.cluster.Status.DriveFormat = 0
	require.NoError(t, s.Status().Update(t.Context(), s.cluster))
	s.startOperator(t)
	run("the order outlasts its field", func(t *testing.T) {
		s.Await(t, s.cluster, func(c *assert.CollectT) { require.EqualValues(c, 2, s.cluster.Status.DriveFormat) })
		s.awaitCluster(t, v1alpha1.ConditionUpToDate, "Rolling")
	})
	run("memory follows the drives", s.testMemory)
}

func (s *suite) setAllocatable(t *testing.T, name, memory string) {
	node := &corev1.Node{ObjectMeta: named(name)}
	patch := `{"status": {"allocatable": {"memory": "` + memory + `"}}}`
	require.NoError(t, s.Status().Patch(t.Context(), node, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (s *suite) addDrive(t *testing.T, name, node, size string) *v1alpha1.Drive {
	drive := &v1alpha1.Drive{ObjectMeta: named(name)}
	require.NoError(t, s.Create(t.Context(), drive))
	drive.Status = v1alpha1.DriveStatus{Node: node, Type: v1alpha1.DriveDisk, Path: "/dev/" + name, Size: resource.MustParse(size), Role: v1alpha1.RoleCapacity}
	v1alpha1.SetCondition(&drive.Status.Conditions, 0, v1alpha1.ConditionUsable, true, v1alpha1.ReasonClaimed, "")
	require.NoError(t, s.Status().Update(t.Context(), drive))
	return drive
}

func (s *suite) awaitMemory(t *testing.T, memory string) *appsv1.DaemonSet {
	t.Helper()
	set, bytes := daemonSet(), resource.MustParse(memory)
	s.Await(t, set, func(c *assert.CollectT) {
		require.Contains(c, set.Spec.Template.Spec.Containers[0].Args, strconv.FormatInt(bytes.Value(), 10))
	})
	return set
}

func (s *suite) testNoOrder(t *testing.T) {
	nodes := []string{"a", "b", "c"}
	for _, name := range nodes {
		require.NoError(t, s.Create(t.Context(), &corev1.Node{ObjectMeta: named(name)}))
		s.setAllocatable(t, name, "16Gi")
		s.addDrive(t, name+"1", name, "1T")
	}
	s.cluster.Spec = v1alpha1.StorageClusterSpec{
		ReplicationFactor: 3, Shards: 6, Drives: v1alpha1.DriveSelection{Capacity: []v1alpha1.DriveSelector{{Model: "*"}}},
		Tolerations: []corev1.Toleration{{Key: "storage", Operator: corev1.TolerationOpExists}},
	}
	require.NoError(t, s.Create(t.Context(), s.cluster))
	s.awaitCluster(t, v1alpha1.ConditionReady, "WaitingForNodes")
	for _, name := range nodes {
		s.report(t, name, v1alpha1.ReasonServing, nil)
	}
	s.awaitCluster(t, v1alpha1.ConditionReady, "ShardsWaiting")
	s.awaitCluster(t, v1alpha1.ConditionUpToDate, "Current")
	s.awaitCluster(t, v1alpha1.ConditionMemoryFits, "Enough", "1Gi")
	require.Equal(t, "2", s.awaitMemory(t, "1Gi").Spec.Template.Annotations[resources.FormatAnnotation])
	require.False(t, s.cluster.MayConvert(), "it would convert old drives that it adopts")
}

// makeOld leaves the objects as release 0.1.0 had them, with 32 TB on one node.
func (s *suite) makeOld(t *testing.T) *appsv1.DaemonSet {
	ctx, set := t.Context(), daemonSet()
	require.NoError(t, s.Change(ctx, s.cluster, func() { s.cluster.Spec.Memory = new(resource.MustParse("1Gi")) }))
	s.addDrive(t, "b2", "b", "31T")
	template := &set.Spec.Template
	require.NoError(t, s.Change(ctx, set, func() {
		delete(set.Annotations, "orlop.io/default-memory")
		template.Annotations = map[string]string{resources.RevisionAnnotation: "old"}
		template.Spec.NodeSelector, template.Spec.Tolerations = nil, s.cluster.Spec.Tolerations
		template.Spec.Containers[0].Image, template.Spec.Containers[1].Image = "orlop:old", "orlop:old"
	}))
	s.observeDaemonSet(t, set)

	require.NoError(t, s.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: testInstall.ServiceAccount}}))
	for _, node := range []string{"a", "b", "c"} {
		pod := &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy()}
		pod.Namespace, pod.Name, pod.Spec.NodeName = apitest.Namespace, "pod-"+node, node
		require.NoError(t, s.Create(ctx, pod))
	}
	return set
}

// observeDaemonSet plays Kubernetes' controller.
func (s *suite) observeDaemonSet(t *testing.T, set *appsv1.DaemonSet) {
	set.Status.ObservedGeneration = set.Generation
	require.NoError(t, s.Status().Update(t.Context(), set))
}

func (s *suite) endingPods(t *testing.T) (nodes []string) {
	var list corev1.PodList
	require.NoError(t, s.List(t.Context(), &list, client.MatchingLabels{v1alpha1.NameLabel: v1alpha1.NodePodName}))
	require.Len(t, list.Items, 3)
	for _, pod := range list.Items {
		if pod.DeletionTimestamp != nil {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	return nodes
}

func (s *suite) testHeld(t *testing.T, old *appsv1.DaemonSet) {
	ctx := t.Context()
	s.awaitCluster(t, v1alpha1.ConditionUpToDate, v1alpha1.ReasonAwaitsOrder, "no way back", "unsets spec.memory", "5632Mi")
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "Configured")
	s.awaitCluster(t, v1alpha1.ConditionMemoryFits, "MemoryLow", `32.0 TB of capacity drives on node "b"`, "more metadata", "counts as full", "5632Mi")
	whole := meta.FindStatusCondition(s.cluster.Status.Conditions, v1alpha1.ConditionUpToDate).Message
	require.Contains(t, s.cluster.Status.Problems, v1alpha1.Problem{Condition: v1alpha1.ConditionUpToDate, Reason: v1alpha1.ReasonAwaitsOrder, Message: whole})

	require.NoError(t, s.Change(ctx, s.cluster, func() { s.cluster.Spec.Cores = new(int32(2)) }))
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "ChangeWaits")

	// The DaemonSet must still outlast a cluster that has volumes.
	require.NoError(t, s.Create(ctx, apitest.Volume("data", 1000, 3)))
	set := daemonSet()
	s.Await(t, set, func(c *assert.CollectT) { require.Empty(c, set.OwnerReferences) })
	require.Equal(t, old.Spec, set.Spec)
	require.Empty(t, s.endingPods(t))
}

func (s *suite) testOrder(t *testing.T) {
	message := meta.FindStatusCondition(s.cluster.Status.Conditions, v1alpha1.ConditionUpToDate).Message
	command := regexp.MustCompile(`kubectl patch storagecluster main --type merge -p '(.*)'$`).FindStringSubmatch(message)
	require.NotNil(t, command, message)
	s.cluster = &v1alpha1.StorageCluster{ObjectMeta: named("main")}
	require.NoError(t, s.Patch(t.Context(), s.cluster, client.RawPatch(types.MergePatchType, []byte(command[1]))))

	set := s.awaitMemory(t, "5632Mi")
	require.Equal(t, "orlop:test", set.Spec.Template.Spec.Containers[0].Image)
	require.Equal(t, []string{"--cores", "2"}, set.Spec.Template.Spec.Containers[0].Args[4:])
	s.observeDaemonSet(t, set)
	s.awaitCluster(t, v1alpha1.ConditionUpToDate, "Rolling", `Node "a" is restarting`)
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "Configured")
	require.Equal(t, []string{"a"}, s.endingPods(t))
}

func (s *suite) testMemory(t *testing.T) {
	ctx := t.Context()
	s.awaitCluster(t, v1alpha1.ConditionMemoryFits, "Enough", "5632Mi")

	more := s.addDrive(t, "b3", "b", "32T")
	s.awaitCluster(t, v1alpha1.ConditionMemoryFits, "MemoryLow", `at most 7680Mi, to fit node "a"`, "10Gi")
	s.awaitMemory(t, "7680Mi")
	for _, name := range []string{"a", "b", "c"} {
		s.setAllocatable(t, name, "64Gi")
	}
	s.awaitCluster(t, v1alpha1.ConditionMemoryFits, "Enough", "10Gi")
	s.awaitMemory(t, "10Gi")

	// Neither a missing Drive nor a small node takes memory from a store that may need it.
	require.NoError(t, s.Delete(ctx, more))
	s.setAllocatable(t, "c", "8Gi")
	s.awaitCluster(t, v1alpha1.ConditionMemoryFits, "NodeTooSmall", `Node "c"`, "asks for 10432Mi of memory where the node has 8Gi")
	s.awaitMemory(t, "10Gi")

	require.NoError(t, s.Change(ctx, s.cluster, func() { s.cluster.Spec.Memory = new(resource.MustParse("2Gi")) }))
	s.awaitCluster(t, v1alpha1.ConditionMemoryFits, "MemoryLow", "gets 2Gi", "32.0 TB")
	s.awaitWarning(t, "MemoryLow", "gets 2Gi")
	s.awaitMemory(t, "2Gi")
}
