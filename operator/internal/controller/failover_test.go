package controller

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// workload makes a pod with an attached volume, and names all their objects alike.
func (s *suite) workload(t *testing.T, name, node, driver string, owners []metav1.OwnerReference) {
	size, modes := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	for _, object := range []client.Object{
		&corev1.PersistentVolume{ObjectMeta: named(name), Spec: corev1.PersistentVolumeSpec{
			Capacity: size, AccessModes: modes,
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: "handle-" + name}},
		}},
		&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}, VolumeName: name,
		}},
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, OwnerReferences: owners}, Spec: corev1.PodSpec{
			NodeName: node, Containers: []corev1.Container{{Name: "app", Image: "app"}},
			Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}},
		}},
		&storagev1.VolumeAttachment{ObjectMeta: named(name), Spec: storagev1.VolumeAttachmentSpec{
			Attacher: driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name},
		}},
	} {
		require.NoError(t, s.Create(t.Context(), object))
	}
	s.kubelet(t, node, func(status *corev1.NodeStatus) {
		status.VolumesInUse = append(status.VolumesInUse, corev1.UniqueVolumeName("kubernetes.io/csi/"+driver+"^handle-"+name))
	})
}

func (s *suite) kubelet(t *testing.T, name string, edit func(*corev1.NodeStatus)) {
	node := &corev1.Node{ObjectMeta: named(name)}
	s.Await(t, node, func(c *assert.CollectT) {
		edit(&node.Status)
		require.NoError(c, s.Status().Update(t.Context(), node))
	})
}

func (s *suite) awaitWorkloads(t *testing.T, want ...string) {
	t.Helper()
	apitest.Eventually(t, func(c *assert.CollectT) {
		var pods corev1.PodList
		var attachments storagev1.VolumeAttachmentList
		require.NoError(c, s.List(t.Context(), &pods, client.InNamespace("default")))
		require.NoError(c, s.List(t.Context(), &attachments))
		require.Len(c, pods.Items, len(want))
		require.Len(c, attachments.Items, len(want))
		for i, name := range want {
			require.Equal(c, []string{name, name}, []string{pods.Items[i].Name, attachments.Items[i].Name})
		}
	})
}

func (s *suite) testFailover(t *testing.T) {
	settings := &s.cluster.Spec.WorkloadFailover
	require.Equal(t, v1alpha1.WorkloadFailover{Enabled: new(true), After: &metav1.Duration{Duration: time.Minute}}, *settings)
	require.NoError(t, s.Change(t.Context(), s.cluster, func() {
		settings.After.Duration, *settings.Enabled, s.cluster.Spec.RebuildAfter.Duration = time.Second, false, time.Hour
	}))
	owner := []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "db", UID: "1", Controller: new(true)}}
	s.workload(t, "bare", "c", v1alpha1.CSIDriverName, nil)
	s.workload(t, "db", "c", v1alpha1.CSIDriverName, owner)
	s.workload(t, "elsewhere", "b", v1alpha1.CSIDriverName, owner)
	s.workload(t, "foreign", "c", "csi.example.com", owner)

	s.kubelet(t, "c", func(status *corev1.NodeStatus) {
		status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.Now()}}
	})
	s.awaitWarningOn(t, "c", "FailoverHeld", "is off")
	require.NoError(t, s.Change(t.Context(), s.cluster, func() { *settings.Enabled = true }))
	time.Sleep(3 * silentInterval)
	s.awaitWorkloads(t, "bare", "db", "elsewhere", "foreign")

	s.swap(t, "a", "b", "d")
	s.awaitWorkloads(t, "bare", "elsewhere", "foreign")
	s.awaitWarningOn(t, "db", "FailedOver", `node "c" is dead`)
	s.awaitWarningOn(t, "bare", "FailoverSkipped", "no controller")
	node := &corev1.Node{ObjectMeta: named("c")}
	s.Await(t, node, func(c *assert.CollectT) {
		require.Equal(c, []corev1.UniqueVolumeName{"kubernetes.io/csi/csi.orlop.io^handle-bare", "kubernetes.io/csi/csi.example.com^handle-foreign"}, node.Status.VolumesInUse)
	})

	s.kubelet(t, "c", func(status *corev1.NodeStatus) { status.Conditions = nil })
	s.swap(t, "a", "b", "c", "d")
	s.awaitCluster(t, v1alpha1.ConditionHealthy, "InSync")
}
