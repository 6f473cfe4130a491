package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

// request does what Kubernetes does for a pod on node "b".
func (r rig) request(t *testing.T, driver, volume string, mode corev1.PersistentVolumeAccessMode) (*corev1.PersistentVolume, *storagev1.VolumeAttachment) {
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pv-" + volume},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes:            []corev1.PersistentVolumeAccessMode{mode},
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: volume}},
		},
	}
	require.NoError(t, r.Create(t.Context(), pv))
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "csi-" + volume},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: "b", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name}},
	}
	require.NoError(t, r.Create(t.Context(), attachment))
	return pv, attachment
}

func (r rig) gone(t *testing.T, object client.Object) bool {
	return apierrors.IsNotFound(r.Get(t.Context(), client.ObjectKeyFromObject(object), object))
}

func (r rig) testAttacher(t *testing.T) {
	_, foreign := r.request(t, "other.example.com", "foreign", corev1.ReadWriteOnce)
	r.makeVolume(t, "claimed")
	pv, attachment := r.request(t, v1alpha1.CSIDriverName, "claimed", corev1.ReadWriteOnce)
	r.report(t, "claimed", 2)
	r.Await(t, attachment, func(c *assert.CollectT) { assert.True(c, attachment.Status.Attached) })
	volume := r.volume(t, "claimed")
	require.Equal(t, volume.Spec.Attachments[0].NQN, attachment.Status.AttachmentMetadata["nqn"])

	require.NoError(t, r.Delete(t.Context(), pv))
	require.NoError(t, r.Change(t.Context(), pv, func() { pv.Finalizers = nil }))
	require.True(t, r.gone(t, pv))
	require.NoError(t, r.Delete(t.Context(), attachment))
	r.Await(t, volume, func(c *assert.CollectT) { assert.EqualValues(c, 3, volume.Generation) })
	time.Sleep(500 * time.Millisecond)
	require.False(t, r.gone(t, attachment), "the node is not fenced yet")
	r.report(t, "claimed", 3)
	apitest.Eventually(t, func(c *assert.CollectT) { assert.True(c, r.gone(t, attachment)) })

	version := foreign.ResourceVersion
	require.False(t, r.gone(t, foreign))
	require.Equal(t, version, foreign.ResourceVersion)
	require.False(t, r.gone(t, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: csitest.Namespace, Name: "orlop-csi-attacher"}}))
}

func (r rig) testAttacherErrors(t *testing.T) {
	says := func(attachment *storagev1.VolumeAttachment, phrase string) {
		r.Await(t, attachment, func(c *assert.CollectT) {
			require.NotNil(c, attachment.Status.AttachError)
			assert.Contains(c, attachment.Status.AttachError.Message, phrase)
		})
	}
	_, shared := r.request(t, v1alpha1.CSIDriverName, "shared", corev1.ReadWriteMany)
	says(shared, "Use ReadWriteOnce")
	require.NoError(t, r.Delete(t.Context(), shared))
	apitest.Eventually(t, func(c *assert.CollectT) { assert.True(c, r.gone(t, shared)) })

	_, late := r.request(t, v1alpha1.CSIDriverName, "late", corev1.ReadWriteOnce)
	says(late, `Volume "late" does not exist`)
	require.NoError(t, r.Create(t.Context(), apitest.Volume("late", 1002, 2)))
	r.report(t, "late", 2)
	r.Await(t, late, func(c *assert.CollectT) { assert.True(c, late.Status.Attached) })
	fresh := &storagev1.VolumeAttachment{}
	require.NoError(t, r.Get(t.Context(), client.ObjectKeyFromObject(late), fresh))
	require.Nil(t, fresh.Status.AttachError)
}
