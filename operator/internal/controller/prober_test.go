package controller

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"orlop.io/orlop/api/v1alpha1"
)

func endpointOf(listener net.Listener) v1alpha1.Endpoint {
	return v1alpha1.Endpoint{Address: "127.0.0.1", QueryPort: int32(listener.Addr().(*net.TCPAddr).Port)}
}

func TestOnlyAReplyIsAnAnswer(t *testing.T) {
	for _, server := range []*httptest.Server{httptest.NewTLSServer(http.NotFoundHandler()), httptest.NewServer(http.NotFoundHandler())} {
		require.True(t, answers(t.Context(), endpointOf(server.Listener)), server.URL)
		server.Close()
		require.False(t, answers(t.Context(), endpointOf(server.Listener)))
	}
	hung := httptest.NewUnstartedServer(nil)
	defer hung.Close()
	require.False(t, answers(t.Context(), endpointOf(hung.Listener)))
}

func TestAnAgentBehindAFirewallIsNotSilent(t *testing.T) {
	closed, scheme := httptest.NewServer(nil), runtime.NewScheme()
	closed.Close()
	require.NoError(t, v1alpha1.AddToScheme(scheme))
	node := &v1alpha1.StorageNode{ObjectMeta: named("a"), Status: v1alpha1.StorageNodeStatus{Endpoint: endpointOf(closed.Listener)}}
	v1alpha1.SetCondition(&node.Status.Conditions, 0, v1alpha1.ConditionReady, true, v1alpha1.ReasonServing, "")
	p := &prober{Client: fake.NewClientBuilder().WithScheme(scheme).WithObjects(node).WithStatusSubresource(node).Build()}
	isAsked := func() bool {
		require.NoError(t, p.step(t.Context()))
		require.NoError(t, p.Get(t.Context(), client.ObjectKeyFromObject(node), node))
		require.True(t, meta.IsStatusConditionTrue(node.Status.Conditions, v1alpha1.ConditionReady))
		return !node.Status.AskedAt.IsZero()
	}
	require.True(t, isAsked())
	node.Status.AskedAt = metav1.Time{}
	require.NoError(t, p.Status().Update(t.Context(), node))
	require.False(t, isAsked(), "it has only just answered")
	p.asked["a"] = p.asked["a"].Add(-askInterval)
	require.True(t, isAsked())
}

func TestNodesThatReportOneAddressAreAsked(t *testing.T) {
	shared, apart, scheme := httptest.NewServer(nil), httptest.NewServer(nil), runtime.NewScheme()
	defer shared.Close()
	defer apart.Close()
	require.NoError(t, v1alpha1.AddToScheme(scheme))
	api := fake.NewClientBuilder().WithScheme(scheme).WithStatusSubresource(&v1alpha1.StorageNode{})
	for name, server := range map[string]*httptest.Server{"dead": shared, "heir": shared, "apart": apart} {
		api.WithObjects(&v1alpha1.StorageNode{ObjectMeta: named(name), Status: v1alpha1.StorageNodeStatus{Endpoint: endpointOf(server.Listener)}})
	}
	p := &prober{Client: api.Build()}
	require.NoError(t, p.step(t.Context()))
	var nodes v1alpha1.StorageNodeList
	require.NoError(t, p.List(t.Context(), &nodes))
	for _, node := range nodes.Items {
		require.Equal(t, node.Name == "apart", node.Status.AskedAt.IsZero(), node.Name)
	}
}
