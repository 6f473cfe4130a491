package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

// As GKE's API servers have it.
const limitedPriorities = `
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
`

func TestCriticalPodsAreAdmittedWhereTheyNeedAQuota(t *testing.T) {
	admission, kubeconfig := filepath.Join(t.TempDir(), "admission.yaml"), filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(admission, []byte(limitedPriorities), 0o600))
	env := &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Minute}
	env.ControlPlane.GetAPIServer().Configure().Set("admission-control-config-file", admission)
	config, err := env.Start()
	t.Cleanup(func() { require.NoError(t, env.Stop()) })
	require.NoError(t, err, "run the tests with: make test-go")
	cluster, err := client.New(config, client.Options{})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(kubeconfig, env.KubeConfig, 0o600))
	_, err = csitest.Helm(t, "install", "orlop", csitest.Chart, "--create-namespace", "--namespace", csitest.Namespace, "--kubeconfig", kubeconfig)
	require.NoError(t, err)

	for _, class := range []string{"system-node-critical", "system-cluster-critical"} {
		admit := func(namespace string) error {
			return cluster.Create(t.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "critical"},
				Spec:       corev1.PodSpec{PriorityClassName: class, Containers: []corev1.Container{{Name: "main", Image: "orlop"}}},
			}, client.DryRunAll)
		}
		apitest.Eventually(t, func(c *assert.CollectT) {
			assert.ErrorContains(c, admit("default"), "insufficient quota to match these scopes")
			assert.NoError(c, admit(csitest.Namespace))
		})
	}
}
