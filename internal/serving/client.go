package serving

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Access is what a client needs.
type Access struct {
	Authority, Token string
}

// ReadAccess gives the token for metrics.
func ReadAccess(ctx context.Context, api client.Reader, namespace string) (Access, error) {
	data, err := read(ctx, api, namespace, ClientSecret)
	return Access{Authority: string(data[AuthorityField]), Token: token(data)}, err
}

// token drops the line break that one from a file has, as Prometheus does.
func token(data map[string][]byte) string { return strings.TrimSpace(string(data[TokenField])) }

// Client sends its token only to a server that has shown the certificate.
type Client struct {
	// Transport uses no proxy, because nodes are never reached through one.
	Transport *http.Transport
	token     string
}

// NewClient makes one with connections of its own.
func NewClient(access Access) (*Client, error) {
	roots, err := cert.NewPoolFromBytes([]byte(access.Authority))
	if err != nil {
		return nil, fmt.Errorf("the Secret %s has no authority in %s: %w. Check that the operator runs", ClientSecret, AuthorityField, err)
	}
	return &Client{token: access.Token, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: Name}, TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 15 * time.Second,
	}}, nil
}

// Ask returns the body of a good answer, which may have up to `limit` bytes. It follows no redirect.
func (c *Client) Ask(ctx context.Context, method, address, path string, body []byte, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	answer, err := c.Transport.RoundTrip(request)
	if _, isPlain := errors.AsType[tls.RecordHeaderError](err); isPlain {
		return nil, fmt.Errorf("%s answers without TLS, so it is not asked. If an upgrade is under way, wait until it has reached that node", address)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = answer.Body.Close() }()
	if body, err = io.ReadAll(http.MaxBytesReader(nil, answer.Body, limit)); err != nil {
		return nil, err
	}
	if answer.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%.200s", bytes.TrimSpace(body))
	}
	return body, nil
}
