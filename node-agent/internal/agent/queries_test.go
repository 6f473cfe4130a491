package agent

import (
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/node-agent/engineclient"
)

func TestMetricsAreGuardedAtTheNodesAddressAndOnLoopback(t *testing.T) {
	free, err := net.Listen("tcp", loopback+":0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	at := v1alpha1.Endpoint{Address: "127.0.0.2", QueryPort: int32(free.Addr().(*net.TCPAddr).Port)}
	certificate, err := serving.NewCertificate()
	require.NoError(t, err)
	a := &agent{
		Options: Options{Node: "a", Endpoint: at, StateDir: t.TempDir()}, engine: engineclient.New(filepath.Join(t.TempDir(), "none.sock")),
		api: fake.NewClientBuilder().WithObjects(
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: serving.ServerSecret}, Data: certificate},
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: serving.ClientSecret}, Data: map[string][]byte{serving.TokenField: []byte("right")}},
		).Build(),
	}
	a.whereabouts.Store(&whereabouts{Endpoint: at})
	ended := make(chan error)
	go func() { ended <- a.serveQueries(t.Context()) }()
	t.Cleanup(func() { require.NoError(t, <-ended) })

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
