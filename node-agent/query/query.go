// Package query carries the engine's read-only calls over HTTPS, from the operator and the CSI controller
// to an agent. Their answers are too large and too fleeting for the Kubernetes API.
package query

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/node-agent/enginepb"
)

const (
	path           = "/v1/engine"
	maxRequest     = 1 << 10
	maxResponse    = 16 << 20
	requestTimeout = 10 * time.Second
)

// SecretName names the Secret whose field TokenField has the token. The operator keeps it.
const (
	SecretName = "orlop-query"
	// Not "token", which a CSI controller of the last release would read and send in the clear.
	TokenField = "tlsToken"
)

// Token admits to queries, and does not give the cluster's key away.
func Token(key []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte("orlop query over TLS"))
	return hex.EncodeToString(mac.Sum(nil))
}

// Engine has the calls that can be asked for.
type Engine interface {
	Status(context.Context) (*enginepb.Status, error)
	Changes(context.Context, *enginepb.GetChanges) (*enginepb.Changes, error)
}

// NewHandler answers the queries of those who have the key's token. While the key is empty, it answers none.
func NewHandler(key func() string, engine Engine, metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		if key := key(); key == "" || !serving.Bears(r, Token([]byte(key))) {
			http.Error(w, "the agent has another cluster key, or none yet", http.StatusUnauthorized)
			return
		}
		request := &enginepb.Query{}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
		if err != nil || proto.Unmarshal(body, request) != nil || request.GetCall() == nil {
			http.Error(w, "only the status and changed blocks can be asked for", http.StatusBadRequest)
			return
		}
		response, err := answer(r.Context(), engine, request)
		if err == nil {
			body, err = proto.Marshal(response)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = w.Write(body)
	})
	return mux
}

func answer(ctx context.Context, engine Engine, request *enginepb.Query) (*enginepb.QueryResult, error) {
	if get := request.GetChanges(); get != nil {
		changes, err := engine.Changes(ctx, get)
		return &enginepb.QueryResult{Result: &enginepb.QueryResult_Changes{Changes: changes}}, err
	}
	status, err := engine.Status(ctx)
	return &enginepb.QueryResult{Result: &enginepb.QueryResult_Status{Status: status}}, err
}

// NewServer makes one for ListenAndServeTLS.
func NewServer(address string, handler http.Handler, guard *serving.Guard) *http.Server {
	server := &http.Server{
		Addr: address, Handler: handler, TLSConfig: &tls.Config{},
		ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 4 << 10,
	}
	guard.Configure(server.TLSConfig)
	return server
}

// Client asks a cluster's agents.
type Client struct {
	HTTPS *serving.Client
}

// NewClient reads the token, and the authority of the agents' certificate.
func NewClient(ctx context.Context, api client.Reader, namespace string) (Client, error) {
	secret := &corev1.Secret{}
	if err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: SecretName}, secret); err != nil {
		return Client{}, err
	}
	access, err := serving.ReadAccess(ctx, api, namespace)
	if err != nil {
		return Client{}, err
	}
	access.Token = string(secret.Data[TokenField])
	https, err := serving.NewClient(access)
	return Client{https}, err
}

// Status reports on a node's engine.
func (c Client) Status(ctx context.Context, at v1alpha1.Endpoint) (*enginepb.Status, error) {
	response, err := c.call(ctx, at, &enginepb.Query{Call: &enginepb.Query_Status{Status: &enginepb.GetStatus{}}})
	return response.GetStatus(), err
}

// Changes lists some of the blocks in which two snapshots differ.
func (c Client) Changes(ctx context.Context, at v1alpha1.Endpoint, get *enginepb.GetChanges) (*enginepb.Changes, error) {
	response, err := c.call(ctx, at, &enginepb.Query{Call: &enginepb.Query_Changes{Changes: get}})
	return response.GetChanges(), err
}

func (c Client) call(ctx context.Context, at v1alpha1.Endpoint, request *enginepb.Query) (*enginepb.QueryResult, error) {
	body, err := proto.Marshal(request)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if body, err = c.HTTPS.Ask(ctx, http.MethodPost, net.JoinHostPort(at.Address, strconv.Itoa(int(at.QueryPort))), path, body, maxResponse); err != nil {
		return nil, err
	}
	response := &enginepb.QueryResult{}
	return response, proto.Unmarshal(body, response)
}
