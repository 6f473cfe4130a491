package csitest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// Namespace is not the one that the generated roles name, so that tests show that any will do.
const Namespace = "storage"

// Chart is the chart's folder.
var Chart = apitest.ConfigPath("..", "charts", "orlop")

// Cluster is a real API server, which runs no pod.
type Cluster struct {
	*apitest.Server
	env        *envtest.Environment
	kubeconfig string
}

// Install starts a cluster and installs the chart.
func Install(t *testing.T) *Cluster {
	t.Helper()
	cluster := Start(t)
	cluster.Helm(t, "install", "orlop", Chart, "--create-namespace")
	apitest.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, cluster.List(t.Context(), &v1alpha1.VolumeList{}))
		assert.NoError(c, cluster.List(t.Context(), &v1alpha1.StorageClusterList{}))
	})
	return cluster
}

// Start runs an empty cluster until the test ends. KUBEBUILDER_ASSETS names the folder with its programs.
func Start(t *testing.T) *Cluster {
	t.Helper()
	env := &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Minute}
	config, err := env.Start()
	t.Cleanup(func() { require.NoError(t, env.Stop()) })
	require.NoError(t, err, "run the tests with: make test-go")
	scheme := runtime.NewScheme()
	require.NoError(t, errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	admin, err := client.New(config, client.Options{Scheme: scheme})
	require.NoError(t, err)

	return &Cluster{Server: &apitest.Server{Client: admin}, env: env, kubeconfig: writeKubeconfig(t, env.KubeConfig)}
}

// Kubectl runs a command as the administrator, with this input.
func (c *Cluster) Kubectl(t *testing.T, input string, args ...string) (string, error) {
	return run(t, "kubectl", input, append(args, "--kubeconfig", c.kubeconfig, "--cache-dir", t.TempDir()))
}

// Helm runs a command on the cluster.
func (c *Cluster) Helm(t *testing.T, args ...string) string {
	t.Helper()
	output, err := Helm(t, append(args, "--kubeconfig", c.kubeconfig, "--namespace", Namespace)...)
	require.NoError(t, err)
	return output
}

// Helm runs a command that needs no cluster.
func Helm(t *testing.T, args ...string) (string, error) { return run(t, "helm", "", args) }

func run(t *testing.T, program, input string, args []string) (string, error) {
	command := exec.CommandContext(t.Context(), filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), program), args...)
	command.Stdin = strings.NewReader(input)
	output, err := command.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return string(output), nil
}

// LogIn gives a client and a kubeconfig's path for one of the chart's service accounts.
func (c *Cluster) LogIn(t *testing.T, account string) (client.Client, string) {
	user, err := c.env.AddUser(envtest.User{Name: "system:serviceaccount:" + Namespace + ":" + account}, &rest.Config{QPS: -1})
	require.NoError(t, err)
	api, err := client.New(user.Config(), client.Options{Scheme: c.Scheme()})
	require.NoError(t, err)
	kubeconfig, err := user.KubeConfig()
	require.NoError(t, err)
	return api, writeKubeconfig(t, kubeconfig)
}

// AsAgent gives a client that the API server takes for the agent's pod on a node.
func (c *Cluster) AsAgent(t *testing.T, node string) client.Client {
	return c.OnNode(t, "orlop-agent", node)
}

func writeKubeconfig(t *testing.T, kubeconfig []byte) string {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(path, kubeconfig, 0o600))
	return path
}
