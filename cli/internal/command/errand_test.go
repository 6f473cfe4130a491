package command

import (
	"bytes"
	"compress/gzip"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/bundle"
)

func TestOnlyTheNamespaceOfTheInstallIsTrusted(t *testing.T) {
	ctx, server := t.Context(), apitest.Start(t)
	e := &errand{plugin: &plugin{flags: genericclioptions.NewConfigFlags(false), api: server}}
	deploy := func(namespace string) {
		labels := map[string]string{v1alpha1.NameLabel: "orlop", "app.kubernetes.io/component": "operator"}
		spec := corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "image-of-" + namespace}}}
		name := metav1.ObjectMeta{Namespace: namespace, Name: "orlop-operator", Labels: labels}
		require.NoError(t, server.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
		require.NoError(t, server.Create(ctx, &corev1.Pod{ObjectMeta: name, Spec: spec}))
		require.NoError(t, server.Create(ctx, &appsv1.Deployment{ObjectMeta: name, Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		}}))
	}
	bind := func(account string) *rbacv1.ClusterRoleBinding {
		binding := &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: account}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: account},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: "storage", Name: account}},
		}
		require.NoError(t, server.Create(ctx, binding))
		return binding
	}
	bundled := func() string {
		var archive bytes.Buffer
		_, err := bundle.Write(ctx, &archive, bundle.Source{API: server, Agents: e.agents(), Progress: func(int, int) {}})
		require.NoError(t, err)
		reader, err := gzip.NewReader(&archive)
		require.NoError(t, err)
		text, err := io.ReadAll(reader)
		require.NoError(t, err)
		return string(text)
	}
	same := func(image string) string { return image }
	require.NoError(t, server.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}))

	deploy("a-tenant")
	_, _, err := e.prepare(ctx, same)
	assert.ErrorContains(t, err, "Give --image")
	assert.NotContains(t, bundled(), "image-of-a-tenant")

	deploy("storage")
	operator := bind("orlop-operator")
	bind("orlop-agent")
	for flag, want := range map[string]string{"": "storage", "a-tenant": "a-tenant"} {
		*e.flags.Namespace = flag
		pods, _, err := e.prepare(ctx, same)
		require.NoError(t, err)
		assert.Equal(t, []string{want, "image-of-storage"}, []string{pods.Namespace, pods.Image})
	}
	assert.Contains(t, bundled(), "image-of-storage")
	assert.NotContains(t, bundled(), "image-of-a-tenant")

	operator.Subjects = append(operator.Subjects, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: "other", Name: operator.Name})
	require.NoError(t, server.Update(ctx, operator))
	_, _, err = e.prepare(ctx, same)
	assert.ErrorContains(t, err, "storage, other")

	// An uninstall leaves only the agents' binding.
	require.NoError(t, server.Delete(ctx, operator))
	*e.flags.Namespace, e.image = "", "given"
	pods, _, err := e.prepare(ctx, same)
	require.NoError(t, err)
	assert.Equal(t, []string{"", "given"}, []string{pods.Namespace, pods.Image})
	assert.Contains(t, bundled(), "image-of-storage")
}
