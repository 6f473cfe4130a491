package traffic

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/internal/serving/servingtest"
)

// startKubelet stands in for kubelet and the container runtime, which join a port-forward to loopback.
func startKubelet(t *testing.T, forwards *atomic.Int64) (port int32) {
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		forwards.Add(1)
		_, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name})
		assert.NoError(t, err)
		connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
			go func() {
				<-replied
				defer func() { _ = stream.Close() }()
				if stream.Headers().Get(corev1.StreamType) != corev1.StreamTypeData {
					return
				}
				if pod, err := net.Dial("tcp", "127.0.0.1:"+stream.Headers().Get(corev1.PortHeader)); err == nil {
					go func() { _, _ = io.Copy(pod, stream); _ = pod.Close() }()
					_, _ = io.Copy(stream, pod)
				}
			}()
			return nil
		})
		select {
		case <-connection.CloseChan():
		case <-t.Context().Done():
			_ = connection.Close()
		}
	}))
	t.Cleanup(kubelet.Close)
	return servingtest.EndpointOf(kubelet).QueryPort
}

func TestPodsAreScrapedThroughAPortForward(t *testing.T) {
	ctx, server, install := t.Context(), apitest.Start(t), servingtest.New(t, "token")
	var forwards atomic.Int64
	kubelet := startKubelet(t, &forwards)
	metrics := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "up 1") })
	closed := httptest.NewServer(metrics)
	closed.Close()
	for name, at := range map[string]v1alpha1.Endpoint{
		"good": install.Serve(t, install.Protect(metrics)), "foreign": servingtest.New(t, "other").Serve(t, metrics), "deaf": servingtest.EndpointOf(closed), "podless": {},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		node.Status.Addresses, node.Status.DaemonEndpoints.KubeletEndpoint.Port = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}, kubelet
		report := &v1alpha1.StorageNode{ObjectMeta: node.ObjectMeta}
		require.NoError(t, server.Create(ctx, node))
		require.NoError(t, server.Create(ctx, report))
		// Nothing listens there, so only a port-forward reaches the agent.
		report.Status.Endpoint = v1alpha1.Endpoint{Address: "127.0.0.2", NVMePort: 1, PeerPort: 2, QueryPort: at.QueryPort}
		require.NoError(t, server.Status().Update(ctx, report))
		if name != "podless" {
			require.NoError(t, server.Create(ctx, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: name, Labels: map[string]string{v1alpha1.NameLabel: v1alpha1.NodePodName}},
				Spec:       corev1.PodSpec{NodeName: name, Containers: []corev1.Container{{Name: "agent", Image: "orlop"}}},
			}))
		}
	}
	require.NoError(t, server.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: serving.ClientSecret},
		StringData: map[string]string{serving.TokenField: install.Access.Token + "\n", serving.AuthorityField: install.Access.Authority},
	}))

	require.NoError(t, server.Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "orlop-agent"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "orlop-agent"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: apitest.Namespace, Name: "orlop-agent"}},
	}))
	// Anyone can give a pod that label.
	require.NoError(t, server.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "tenant", Labels: map[string]string{v1alpha1.NameLabel: v1alpha1.NodePodName}},
		Spec:       corev1.PodSpec{NodeName: "podless", Containers: []corev1.Container{{Name: "agent", Image: "other"}}},
	}))

	// The rights that the manual asks for.
	config := server.With(t, "viewer",
		rbacv1.PolicyRule{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterrolebindings"}, ResourceNames: []string{"orlop-agent"}, Verbs: []string{"get"}},
		rbacv1.PolicyRule{APIGroups: []string{"", "orlop.io"}, Resources: []string{"pods", "storagenodes"}, Verbs: []string{"list"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods/portforward"}, Verbs: []string{"get", "create"}},
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{serving.ClientSecret}, Verbs: []string{"get"}})
	api, err := client.New(config, client.Options{Scheme: server.Scheme()})
	require.NoError(t, err)
	agents := NewAgents(api, typedcorev1.NewForConfigOrDie(config), config)
	apitest.Eventually(t, func(c *assert.CollectT) {
		scrapes, err := agents.Scrape(ctx)
		require.NoError(c, err)
		require.NoError(c, scrapes["good"].Err)
		assert.Equal(c, "up 1", string(scrapes["good"].Text))
		assert.ErrorContains(c, scrapes["foreign"].Err, "unknown authority")
		assert.ErrorContains(c, scrapes["deaf"].Err, "does not answer on loopback")
		assert.ErrorContains(c, scrapes["podless"].Err, "has no orlop-node-agent pod")
	})

	before := forwards.Load()
	scrapes, err := agents.Scrape(ctx)
	require.NoError(t, err)
	require.NoError(t, scrapes["good"].Err)
	require.EqualValues(t, 2, forwards.Load()-before, "only the two that failed need a new one")
}
