package query

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/internal/serving/servingtest"
	"orlop.io/orlop/node-agent/enginepb"
)

func clientOf(t *testing.T, install *servingtest.Install, token string) Client {
	https, err := serving.NewClient(serving.Access{Authority: install.Access.Authority, Token: token})
	require.NoError(t, err)
	return Client{https}
}

func TestOnlyReadsAreAnsweredAndOnlyWithTheKey(t *testing.T) {
	calls, install := make(chan *enginepb.Request, 10), servingtest.New(t, "for-metrics")
	start := func(key string) v1alpha1.Endpoint {
		return install.Serve(t, NewHandler(func() string { return key }, func(_ context.Context, request *enginepb.Request) (*enginepb.Response, error) {
			calls <- request
			return &enginepb.Response{Result: &enginepb.Response_Status{Status: &enginepb.Status{Store: 7}}}, nil
		}, http.NotFoundHandler()))
	}
	at, right := start("right"), clientOf(t, install, Token([]byte("right")))

	for _, token := range []string{Token([]byte("wrong")), install.Access.Token, ""} {
		_, err := clientOf(t, install, token).Status(t.Context(), at)
		require.ErrorContains(t, err, "another cluster key")
	}
	_, err := clientOf(t, install, Token(nil)).Status(t.Context(), start(""))
	require.ErrorContains(t, err, "none yet")
	_, err = right.call(t.Context(), at, &enginepb.Request{Call: &enginepb.Request_Apply{Apply: &enginepb.Catalog{}}})
	require.ErrorContains(t, err, "only the status")
	require.Empty(t, calls)

	status, err := right.Status(t.Context(), at)
	require.NoError(t, err)
	require.EqualValues(t, 7, status.GetStore())
}

func TestTheTokenGoesOnlyToAServerWithTheCertificate(t *testing.T) {
	agents := clientOf(t, servingtest.New(t, "ours"), "secret")
	handler := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("it was sent %v", r.Header) })

	plain := httptest.NewServer(handler)
	defer plain.Close()
	_, err := agents.Status(t.Context(), servingtest.EndpointOf(plain))
	require.ErrorContains(t, err, "answers without TLS")

	_, err = agents.Status(t.Context(), servingtest.New(t, "theirs").Serve(t, handler))
	require.ErrorContains(t, err, "unknown authority")
}
