// Package servingtest runs servers with Orlop's kind of certificate for tests.
package servingtest

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/serving"
)

// Install stands for one installation's Secrets.
type Install struct {
	serving.Guard
	Access serving.Access
}

// New has a certificate of its own.
func New(t *testing.T, token string) *Install {
	data, err := serving.NewCertificate()
	require.NoError(t, err)
	install := &Install{Access: serving.Access{Authority: string(data[serving.AuthorityField]), Token: token}}
	require.NoError(t, install.Use(serving.Credentials{Chain: data[corev1.TLSCertKey], Key: data[corev1.TLSPrivateKeyKey], Token: token}))
	return install
}

// Serve runs a server on loopback until the test ends.
func (i *Install) Serve(t *testing.T, handler http.Handler) v1alpha1.Endpoint {
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{}
	i.Configure(server.TLS)
	server.StartTLS()
	t.Cleanup(server.Close)
	return EndpointOf(server)
}

// EndpointOf is what an agent would report if it were this server.
func EndpointOf(server *httptest.Server) v1alpha1.Endpoint {
	address := server.Listener.Addr().(*net.TCPAddr)
	return v1alpha1.Endpoint{Address: address.IP.String(), QueryPort: int32(address.Port)}
}
