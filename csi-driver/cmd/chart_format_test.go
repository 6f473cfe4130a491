package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

func testDriveFormatPolicy(t *testing.T, cluster *csitest.Cluster) {
	ctx, labels := t.Context(), map[string]string{v1alpha1.NameLabel: v1alpha1.NodePodName}
	set := &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: csitest.Namespace, Name: v1alpha1.NodePodName},
		Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "engine", Image: "old"}}},
		}},
	}
	require.NoError(t, cluster.Create(ctx, set))
	change := func(image string, annotations map[string]string, options ...client.UpdateOption) error {
		next := set.DeepCopy()
		next.ResourceVersion, next.Spec.Template.Annotations, next.Spec.Template.Spec.Containers[0].Image = "", annotations, image
		return cluster.Update(ctx, next, options...)
	}
	converts := map[string]string{"orlop.io/drive-format": "2"}
	require.NoError(t, change("older", nil), "before the order, the old operator may do as it likes")
	require.NoError(t, change("new", converts))
	require.NoError(t, change("newer", converts))

	earlier := t.TempDir()
	require.NoError(t, os.CopyFS(earlier, os.DirFS(csitest.Chart)))
	require.NoError(t, os.Remove(filepath.Join(earlier, "templates/drive-format-policy.yaml")))
	cluster.Helm(t, "upgrade", "orlop", earlier)
	name := client.ObjectKey{Name: "orlop-drive-format"}
	require.NoError(t, cluster.Get(ctx, name, &admissionv1.ValidatingAdmissionPolicy{}))
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{}
	require.NoError(t, cluster.Get(ctx, name, binding))
	require.ErrorContains(t, change("old", nil, client.DryRunAll), "Upgrade Orlop again")

	require.NoError(t, cluster.Delete(ctx, binding))
	apitest.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, change("old", nil, client.DryRunAll)) })
	cluster.Helm(t, "upgrade", "orlop", csitest.Chart)
	apitest.Eventually(t, func(c *assert.CollectT) { assert.Error(c, change("old", nil, client.DryRunAll)) })
	require.NoError(t, cluster.Delete(ctx, set))
}
