// Package apitest runs a real API server with Orlop's CRDs for tests.
package apitest

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"orlop.io/orlop/api/v1alpha1"
)

// Namespace is the one that the generated Roles name.
const Namespace = "orlop-system"

// Server is a running API server, and an administrator's client for it.
type Server struct {
	client.Client
	env *envtest.Environment
}

// ConfigPath is a path under the repository's config folder.
func ConfigPath(elements ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(file), "..", "..", "config"}, elements...)...)
}

// Start runs a server until the test ends. KUBEBUILDER_ASSETS names the folder with its programs.
func Start(t *testing.T) *Server {
	t.Helper()
	env := &envtest.Environment{
		CRDDirectoryPaths:        []string{ConfigPath("crd", "bases")},
		ErrorIfCRDPathMissing:    true,
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: time.Minute},
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: 2 * time.Minute,
		ControlPlaneStopTimeout:  time.Minute,
	}
	// OpenShift turns this on, and it asks more of a role.
	env.ControlPlane.GetAPIServer().Configure().Append("enable-admission-plugins", "OwnerReferencesPermissionEnforcement")
	// Otherwise the server advertises an address of the machine at which it does not listen.
	env.ControlPlane.GetAPIServer().Configure().Set("endpoint-reconciler-type", "none")
	config, err := env.Start()
	t.Cleanup(func() { require.NoError(t, env.Stop()) })
	require.NoError(t, err, "run the tests with: make test-go")

	scheme := kruntime.NewScheme()
	require.NoError(t, errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	admin, err := client.New(config, client.Options{Scheme: scheme})
	require.NoError(t, err)
	require.NoError(t, admin.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}}))
	return &Server{Client: admin, env: env}
}

// As logs in with nothing but the generated roles of "operator" or "agent".
func (s *Server) As(t *testing.T, program string) *rest.Config {
	t.Helper()
	file, err := os.Open(ConfigPath("rbac", program, "role.yaml"))
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()

	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: program}}
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		role := &unstructured.Unstructured{}
		if err = decoder.Decode(role); errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		require.NoError(t, s.Create(t.Context(), role))

		name := metav1.ObjectMeta{Name: role.GetName(), Namespace: role.GetNamespace()}
		ref := rbacv1.RoleRef{Kind: role.GetKind(), Name: role.GetName()}
		var binding client.Object = &rbacv1.RoleBinding{ObjectMeta: name, RoleRef: ref, Subjects: subjects}
		if name.Namespace == "" {
			binding = &rbacv1.ClusterRoleBinding{ObjectMeta: name, RoleRef: ref, Subjects: subjects}
		}
		require.NoError(t, s.Create(t.Context(), binding))
	}
	user, err := s.env.AddUser(envtest.User{Name: program}, &rest.Config{QPS: -1})
	require.NoError(t, err)
	return user.Config()
}
