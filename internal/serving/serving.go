// Package serving secures the ports on which agents and the operator serve metrics and queries.
//
// All of them show one certificate, and give metrics only for one token. Neither check needs the API server, so
// metrics go on while that is down.
package serving

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// ServerSecret names the Secret with the servers' certificate and key, and the authority.
	ServerSecret = "orlop-server-tls"
	// ClientSecret names the Secret that clients read. It has the token, and a copy of the authority.
	ClientSecret = "orlop-metrics"
	// TokenField holds the bearer token for metrics.
	TokenField = "token"
	// AuthorityField holds the certificate that clients trust.
	AuthorityField = "ca.crt"
	// Name is what the certificate is for, since the servers' addresses change. It is never looked up.
	Name = "server.orlop.internal"

	// It is replaced on demand and not by the calendar, because some scrapers hold a copy of the authority.
	life = 100 * 365 * 24 * time.Hour
)

// NewCertificate makes the data of a ServerSecret. The authority's key is not kept.
func NewCertificate() (map[string][]byte, error) {
	chain, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: Name, MaxAge: life})
	if err != nil {
		return nil, err
	}
	certificates, err := cert.ParseCertsPEM(chain)
	if err != nil {
		return nil, err
	}
	authority, err := cert.EncodeCertificates(certificates[1:]...)
	return map[string][]byte{corev1.TLSCertKey: chain, corev1.TLSPrivateKeyKey: key, AuthorityField: authority}, err
}

// Credentials are what a server needs.
type Credentials struct {
	Chain []byte `json:"chain"`
	Key   []byte `json:"key"`
	Token string `json:"token"`
}

// ReadCredentials reads both Secrets.
func ReadCredentials(ctx context.Context, api client.Reader, namespace string) (Credentials, error) {
	server, errServer := read(ctx, api, namespace, ServerSecret)
	clients, err := read(ctx, api, namespace, ClientSecret)
	return CredentialsOf(server, clients), errors.Join(errServer, err)
}

// CredentialsOf takes the data of the ServerSecret and of the ClientSecret.
func CredentialsOf(server, clients map[string][]byte) Credentials {
	return Credentials{server[corev1.TLSCertKey], server[corev1.TLSPrivateKeyKey], token(clients)}
}

func read(ctx context.Context, api client.Reader, namespace, name string) (map[string][]byte, error) {
	secret := &corev1.Secret{}
	if err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, secret); err != nil {
		return nil, fmt.Errorf("reading the Secret %s/%s, which the operator makes: %w", namespace, name, err)
	}
	return secret.Data, nil
}

// Guard holds a server's credentials, which may change while it serves. Without any, it lets no one connect.
type Guard struct {
	certificate atomic.Pointer[tls.Certificate]
	token       atomic.Value
}

// Use keeps the last credentials if these are unusable.
func (g *Guard) Use(credentials Credentials) error {
	pair, err := tls.X509KeyPair(credentials.Chain, credentials.Key)
	if err != nil {
		return fmt.Errorf("the Secret %s has no usable certificate: %w. Delete it, and the operator makes another", ServerSecret, err)
	}
	if credentials.Token == "" {
		return fmt.Errorf("the Secret %s has no %s. Delete it, and the operator makes another", ClientSecret, TokenField)
	}
	g.token.Store(credentials.Token)
	g.certificate.Store(&pair)
	return nil
}

// Configure has a server show the current certificate.
func (g *Guard) Configure(config *tls.Config) {
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if certificate := g.certificate.Load(); certificate != nil {
			return certificate, nil
		}
		return nil, fmt.Errorf("the Secret %s has not been read yet", ServerSecret)
	}
}

// Protect serves metrics only to those who have the token.
func (g *Guard) Protect(metrics http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token, _ := g.token.Load().(string); !Bears(r, token) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "metrics need the bearer token from the Secret "+ClientSecret+". A new one takes up to a minute to arrive here", http.StatusUnauthorized)
			return
		}
		metrics.ServeHTTP(w, r)
	})
}

// Bears says whether a request has this token. None has the empty one.
func Bears(r *http.Request, token string) bool {
	return token != "" && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) == 1
}
