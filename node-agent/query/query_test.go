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

// recorder is an engine that notes each call.
type recorder chan string

func (r recorder) Status(context.Context) (*enginepb.Status, error) {
	r <- "status"
	return &enginepb.Status{Store: 7}, nil
}

func (r recorder) Changes(_ context.Context, get *enginepb.GetChanges) (*enginepb.Changes, error) {
	r <- "changes"
	return &enginepb.Changes{End: get.GetOffset() + 1}, nil
}

func TestOnlyReadsAreAnsweredAndOnlyWithTheKey(t *testing.T) {
	calls, install := make(recorder, 10), servingtest.New(t, "for-metrics")
	start := func(key string) v1alpha1.Endpoint {
		return install.Serve(t, NewHandler(func() string { return key }, calls, http.NotFoundHandler()))
	}
	at, right := start("right"), clientOf(t, install, Token([]byte("right")))

	for _, token := range []string{Token([]byte("wrong")), install.Access.Token, ""} {
		_, err := clientOf(t, install, token).Status(t.Context(), at)
		require.ErrorContains(t, err, "another cluster key")
	}
	_, err := clientOf(t, install, Token(nil)).Status(t.Context(), start(""))
	require.ErrorContains(t, err, "none yet")
	_, err = right.call(t.Context(), at, &enginepb.Query{})
	require.ErrorContains(t, err, "only the status")
	require.Empty(t, calls)

	status, err := right.Status(t.Context(), at)
	require.NoError(t, err)
	require.EqualValues(t, 7, status.GetStore())
	changes, err := right.Changes(t.Context(), at, &enginepb.GetChanges{Offset: 8})
	require.NoError(t, err)
	require.EqualValues(t, 9, changes.GetEnd())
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
