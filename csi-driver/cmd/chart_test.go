package main

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

func TestChartRendering(t *testing.T) {
	render := func(args ...string) (string, error) {
		return csitest.Helm(t, append([]string{"template", "orlop", csitest.Chart}, args...)...)
	}
	first, err := render()
	require.NoError(t, err)
	second, err := render()
	require.NoError(t, err)
	require.Equal(t, first, second)
	require.NotContains(t, first, "helm.sh/hook")
	require.Contains(t, first, `"localhost/orlop:`+v1alpha1.Version+`"`)

	require.NotContains(t, first, "name: snapshotter")
	for _, way := range [][]string{{"--api-versions", "snapshot.storage.k8s.io/v1"}, {"--set", "snapshotController.enabled=true"}} {
		snapshots, err := render(way...)
		require.NoError(t, err)
		require.Contains(t, snapshots, "kind: VolumeSnapshotClass")
		require.Contains(t, snapshots, "name: snapshotter")
		require.Equal(t, way[0] == "--set", strings.Contains(snapshots, "name: orlop-snapshot-controller"))
	}
	_, err = render("--is-upgrade", "--set", "snapshotController.enabled=true")
	require.ErrorContains(t, err, "helm show crds")

	custom, err := render("--set", "image.repository=registry.example:5000/orlop,image.tag=v2,kubeletDir=/my kubelet/",
		"--set", "imagePullSecrets[0].name=a,imagePullSecrets[1].name=b,csi.node.resources=null,csi.node.tolerations=null,operator.nodeSelector=null")
	require.NoError(t, err)
	for _, expected := range []string{`"--image=registry.example:5000/orlop:v2"`, "--image-pull-secrets=a,b", `"--kubelet-dir=/my kubelet"`} {
		require.Contains(t, custom, expected)
	}

	mirrored, err := render("--set", "imageRegistry=mirror.example:5000/k8s/,ports.peer=7000,priorityClasses.node=storage,seLinuxMount=true")
	require.NoError(t, err)
	for _, expected := range []string{
		`"mirror.example:5000/k8s/orlop:`, `"mirror.example:5000/k8s/sig-storage/csi-resizer:`, "--peer-port=7000", "--nvme-tls-port=4463", "--priority-class=storage", "seLinuxMount: true",
	} {
		require.Contains(t, mirrored, expected)
	}

	for setting, refusal := range map[string]string{
		"image.repo=x":                  "'repo' not allowed",
		"ports.peer=4460":               "must all differ",
		"peerTLS.issuerRef.kind=Issuer": "'name'",
		"kubeletdir=/x":                 "'kubeletdir' not allowed",
		"kubeletDir=relative":           "/kubeletDir",
		"image.pullPolicy=always":       "'Always'",
		"csi.node.keepAliveSeconds=0":   "/csi/node/keepAliveSeconds",
		"image.repository=a/orlop:v1":   "Give that part as the image's tag",
	} {
		_, err := render("--set", setting)
		require.ErrorContains(t, err, refusal)
	}
}

func testChartPods(t *testing.T, cluster *csitest.Cluster) {
	restricted := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "restricted", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}}
	require.NoError(t, cluster.Create(t.Context(), restricted))
	var deployments appsv1.DeploymentList
	require.NoError(t, cluster.List(t.Context(), &deployments))
	require.Len(t, deployments.Items, 2)
	for _, deployment := range deployments.Items {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: deployment.Name, Namespace: restricted.Name}, Spec: deployment.Spec.Template.Spec}
		require.Equal(t, corev1.TaintNodeUnreachable, pod.Spec.Tolerations[0].Key)
		require.EqualValues(t, 20, *pod.Spec.Tolerations[0].TolerationSeconds)
		require.NoError(t, cluster.Create(t.Context(), pod, client.DryRunAll))
	}

	plugin, controller := &appsv1.DaemonSet{}, &appsv1.Deployment{}
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKey{Namespace: csitest.Namespace, Name: "orlop-csi-node"}, plugin))
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKey{Namespace: csitest.Namespace, Name: "orlop-csi-controller"}, controller))
	require.True(t, plugin.Spec.Template.Spec.HostNetwork)
	for _, container := range []corev1.Container{plugin.Spec.Template.Spec.Containers[0], controller.Spec.Template.Spec.Containers[0]} {
		flags := flag.NewFlagSet("", flag.ContinueOnError)
		commands[container.Command[1]](flags)
		require.NoError(t, flags.Parse(container.Args))
		// Under about 30m, a container has the least weight that a cgroup can have.
		require.GreaterOrEqual(t, container.Resources.Requests.Cpu().MilliValue(), int64(50))
	}
	require.Subset(t, controller.Spec.Template.Spec.Containers[1].Args, []string{"--leader-election-renew-deadline=107s", "--feature-gates=ReleaseLeaderElectionOnExit=true"})

	driver := &storagev1.CSIDriver{}
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKey{Name: v1alpha1.CSIDriverName}, driver))
	require.Subset(t, plugin.Spec.Template.Spec.NodeSelector, map[string]string{"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"})
	require.Equal(t, storagev1.FileFSGroupPolicy, *driver.Spec.FSGroupPolicy)
}

func testChartRoles(t *testing.T, cluster *csitest.Cluster) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: csitest.Namespace, Name: v1alpha1.SecretName("main")}}
	operator, _ := cluster.LogIn(t, "orlop-operator")
	require.NoError(t, operator.Create(t.Context(), secret))
	for account, allowed := range map[string]bool{"orlop-agent": true, "orlop-csi-controller": false, "orlop-csi-node": false} {
		api, _ := cluster.LogIn(t, account)
		err := api.Get(t.Context(), client.ObjectKeyFromObject(secret), secret)
		require.True(t, allowed && err == nil || !allowed && apierrors.IsForbidden(err), "%s: %v", account, err)
	}

	volume := apitest.Volume("guarded", 1000, 3)
	volume.Annotations = map[string]string{content.Annotation: string(content.Formatting)}
	require.NoError(t, cluster.Create(t.Context(), volume))
	plugin, _ := cluster.LogIn(t, "orlop-csi-node")
	try := func(to content.State, edit func(*v1alpha1.Volume)) error {
		edited := volume.DeepCopy()
		edited.Annotations[content.Annotation] = string(to)
		edit(edited)
		return plugin.Patch(t.Context(), edited, client.MergeFrom(volume), client.DryRunAll)
	}
	// The API server takes a moment to load a policy.
	apitest.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, try(content.Used, func(v *v1alpha1.Volume) { v.Spec.DeleteData = true }), "may only record")
	})
	require.ErrorContains(t, try(content.Used, func(v *v1alpha1.Volume) { v.Finalizers = []string{"example.com/hold"} }), "may only record")
	require.ErrorContains(t, try(content.Blank, func(*v1alpha1.Volume) {}), "only moves")
	require.NoError(t, try(content.Used, func(*v1alpha1.Volume) {}))
}

func testChartUpgradeAndRemoval(t *testing.T, cluster *csitest.Cluster) {
	next := t.TempDir()
	require.NoError(t, os.CopyFS(next, os.DirFS(csitest.Chart)))
	path := filepath.Join(next, "generated/crds/orlop.io_volumes.yaml")
	crd, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(crd), "maximum: 1125899906842624", "maximum: 2251799813685248")), 0o600))

	volume := apitest.Volume("kept", 1001, 3)
	volume.Spec.SizeBytes = 2 << 50
	require.True(t, apierrors.IsInvalid(cluster.Create(t.Context(), volume)))
	cluster.Helm(t, "upgrade", "orlop", next)
	apitest.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, cluster.Create(t.Context(), volume)) })

	cluster.Helm(t, "uninstall", "orlop", "--wait")
	require.NoError(t, cluster.AsAgent(t, "a").List(t.Context(), &v1alpha1.ShardMapList{}), "engines still need their agents for a failover")
	require.True(t, apierrors.IsNotFound(cluster.Get(t.Context(), client.ObjectKey{Name: v1alpha1.CSIDriverName}, &storagev1.CSIDriver{})))
	cluster.Helm(t, "install", "orlop", csitest.Chart)
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKeyFromObject(volume), volume))
}
