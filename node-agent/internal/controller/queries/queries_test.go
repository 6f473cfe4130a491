package queries

import (
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
	"orlop.io/orlop/node-agent/internal/job/jobtest"
	"orlop.io/orlop/node-agent/internal/kube"
)

// noStore is a node that has never had one.
type noStore struct{}

func (noStore) ClusterKey() string { return "" }
func (noStore) Plan() *claim.Plan  { return nil }

func freePort(t *testing.T) int32 {
	free, err := net.Listen("tcp", loopback+":0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	return int32(free.Addr().(*net.TCPAddr).Port)
}

func TestMetricsAreGuardedAtTheNodesAddressAndOnLoopback(t *testing.T) {
	at := v1alpha1.Endpoint{Address: "127.0.0.2", QueryPort: freePort(t)}
	certificate, err := serving.NewCertificate()
	require.NoError(t, err)
	cfg, engine := config.Config{Node: "a", Endpoint: at, StateDir: t.TempDir()}, engineclient.New(filepath.Join(t.TempDir(), "none.sock"))
	api := kube.API{Cache: &kube.Cache{}, Client: fake.NewClientBuilder().WithObjects(
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: serving.ServerSecret}, Data: certificate},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: serving.ClientSecret}, Data: map[string][]byte{serving.TokenField: []byte("right")}},
	).Build()}
	jobtest.Run(t.Context(), t, func(mgr manager.Manager) error {
		return SetupWithManager(mgr, cfg, api, engine, noStore{}, hardware.NewAddressReconciler(t.Context(), cfg, api.Client, engine))
	})

	for _, address := range []string{at.Address, loopback} {
		scrape := func(token string) ([]byte, error) {
			https, err := serving.NewClient(serving.Access{Authority: string(certificate[serving.AuthorityField]), Token: token})
			require.NoError(t, err)
			return https.Ask(t.Context(), http.MethodGet, net.JoinHostPort(address, strconv.Itoa(int(at.QueryPort))), "/metrics", nil, 1<<20)
		}
		apitest.Eventually(t, func(c *assert.CollectT) {
			text, err := scrape("right")
			require.NoError(c, err)
			assert.Contains(c, string(text), `orlop_engine_serving{node="a"} 0`)
		})
		_, err = scrape("wrong")
		require.ErrorContains(t, err, "need the bearer token")
	}
}

func TestAListenerWaitsForItsPortAndFollowsItsAddress(t *testing.T) {
	const first, second = "127.0.0.2", "127.0.0.3"
	port, address := freePort(t), first
	r := &listenerReconciler{address: func() string { return address }, port: port, handler: http.NotFoundHandler(), guard: &serving.Guard{}}
	run := func() error {
		_, err := r.Reconcile(t.Context(), reconcile.Request{})
		return err
	}
	at := func(ip string) string { return net.JoinHostPort(ip, strconv.Itoa(int(port))) }
	listens := func(ip string) bool {
		conn, err := net.Dial("tcp", at(ip))
		return err == nil && conn.Close() == nil
	}

	other, err := net.Listen("tcp", at(first))
	require.NoError(t, err)
	require.ErrorIs(t, run(), syscall.EADDRINUSE)
	require.NoError(t, other.Close())
	for range 2 {
		require.NoError(t, run())
		require.True(t, listens(first))
	}

	address = second
	require.NoError(t, run())
	require.True(t, listens(second))
	require.False(t, listens(first))
}
