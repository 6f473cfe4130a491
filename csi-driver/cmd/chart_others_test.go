package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

func TestTheRenderedChartInstallsWithKubectl(t *testing.T) {
	cluster := csitest.Start(t)
	rendered, err := csitest.Helm(t, "template", "orlop", csitest.Chart, "--namespace", csitest.Namespace, "--set", "createNamespace=true,monitoring.grafana=true")
	require.NoError(t, err)
	_, err = cluster.Kubectl(t, rendered, "apply", "-f", "-")
	require.NoError(t, err)
	_, err = cluster.Kubectl(t, rendered, "diff", "-f", "-")
	require.NoError(t, err, "a second apply would change something")
	apitest.Eventually(t, func(c *assert.CollectT) {
		_, err := cluster.Kubectl(t, "", "apply", "--dry-run=server", "-f", apitest.ConfigPath("samples"))
		assert.NoError(c, err)
	})

	testMissingSpaces(t, cluster)

	namespace := &corev1.Namespace{}
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKey{Name: csitest.Namespace}, namespace))
	require.Equal(t, "privileged", namespace.Labels["pod-security.kubernetes.io/enforce"])
	kept := 0
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		if strings.Contains(document, "\nkind: CustomResourceDefinition\n") || strings.Contains(document, "\nkind: Namespace\n") {
			require.Contains(t, document, "Prune=false,Delete=false")
			require.Contains(t, document, "fluxcd.io/prune: disabled")
			kept++
		}
	}
	require.Equal(t, 8, kept)
}

func testMissingSpaces(t *testing.T, cluster *csitest.Cluster) {
	sample, err := os.ReadFile(apitest.ConfigPath("samples", "nvme.yaml"))
	require.NoError(t, err)
	apply := func(space string, args ...string) error {
		manifest := strings.Replace(string(sample), "minSize: ", "minSize:"+space, 1)
		_, err := cluster.Kubectl(t, manifest, append([]string{"apply", "-f", "-"}, args...)...)
		return err
	}
	// The API server takes a moment to load a policy.
	apitest.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, apply("", "--dry-run=server"), `has "minSize:900Gi", which YAML reads as one word`)
	})
	require.NoError(t, apply(" "))
	require.ErrorContains(t, apply("\u00a0"), "Put a plain space after the colon")
}

// testChartIntegrations has kubectl refuse any field that cert-manager's and the Prometheus Operator's own CRDs do not know.
func testChartIntegrations(t *testing.T, cluster *csitest.Cluster) {
	_, err := cluster.Kubectl(t, "", "create", "-f", os.Getenv("ORLOP_TEST_CRDS"))
	require.NoError(t, err, "run the tests with: make test-go")
	rendered, err := csitest.Helm(t, "template", "orlop", csitest.Chart, "--namespace", csitest.Namespace, "--set",
		"peerTLS.issuerRef.name=own,peerTLS.issuerRef.kind=ClusterIssuer,monitoring.prometheusOperator=true,monitoring.labels.release=mine,monitoring.manualURL=https://example.com/docs/",
		"--show-only", "templates/certificate.yaml", "--show-only", "templates/prometheus.yaml", "--show-only", "templates/operator.yaml")
	require.NoError(t, err)
	require.Contains(t, rendered, "--issue-certificates=false")
	require.Contains(t, rendered, "runbook_url: https://example.com/docs/troubleshooting.md#orloppoolfull\n")
	apitest.Eventually(t, func(c *assert.CollectT) {
		output, err := cluster.Kubectl(t, rendered, "apply", "--dry-run=server", "--validate=strict", "-f", "-")
		assert.NoError(c, err)
		assert.Equal(c, 4, strings.Count(output, " created ("), output)
	})
}

func testAgentPolicy(t *testing.T, cluster *csitest.Cluster) {
	ctx, own, other := t.Context(), cluster.AsAgent(t, "own"), cluster.AsAgent(t, "other")
	const refusal = "An agent may"
	node := &v1alpha1.StorageNode{ObjectMeta: metav1.ObjectMeta{Name: "own"}}
	apitest.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, other.Create(ctx, node.DeepCopy(), client.DryRunAll), refusal)
	})
	require.NoError(t, own.Create(ctx, node))
	require.ErrorContains(t, other.Status().Update(ctx, node.DeepCopy()), refusal)
	require.NoError(t, own.Update(ctx, node))
	withoutNode, _ := cluster.LogIn(t, "orlop-agent")
	require.ErrorContains(t, withoutNode.Update(ctx, node.DeepCopy()), refusal)

	drive := &v1alpha1.Drive{ObjectMeta: metav1.ObjectMeta{Name: "own-1", OwnerReferences: v1alpha1.OwnedBy("StorageNode", node)}}
	require.ErrorContains(t, other.Create(ctx, drive.DeepCopy()), refusal)
	require.NoError(t, own.Create(ctx, drive))
	drive.Status = v1alpha1.DriveStatus{Node: "other", Type: v1alpha1.DriveDisk}
	require.ErrorContains(t, own.Status().Update(ctx, drive.DeepCopy()), refusal)
	require.ErrorContains(t, other.Status().Update(ctx, drive.DeepCopy()), refusal)
	drive.Status.Node = "own"
	require.NoError(t, own.Status().Update(ctx, drive))
	require.ErrorContains(t, other.Delete(ctx, drive), refusal)
	require.NoError(t, own.Delete(ctx, drive))
	require.NoError(t, cluster.Delete(ctx, node))

	volume := apitest.Volume("adopted", 1002, 3)
	require.ErrorContains(t, own.Create(ctx, volume.DeepCopy()), refusal)
	volume.Spec.BaseRevision = 1000
	require.NoError(t, own.Create(ctx, volume.DeepCopy(), client.DryRunAll))
	apitest.Attach(volume, "own", false, "own")
	require.ErrorContains(t, own.Create(ctx, volume), refusal)
}
