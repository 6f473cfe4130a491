package query

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

func TestOnlyReadsAreAnsweredAndOnlyWithTheKey(t *testing.T) {
	calls := make(chan *enginepb.Request, 10)
	start := func(key string) v1alpha1.Endpoint {
		server := httptest.NewServer(NewServer(func() string { return key }, func(_ context.Context, request *enginepb.Request) (*enginepb.Response, error) {
			calls <- request
			return &enginepb.Response{Result: &enginepb.Response_Status{Status: &enginepb.Status{Store: 7}}}, nil
		}, http.NotFoundHandler()).Handler)
		t.Cleanup(server.Close)
		return v1alpha1.Endpoint{Address: "127.0.0.1", QueryPort: int32(server.Listener.Addr().(*net.TCPAddr).Port)}
	}
	at, right := start("right"), Client{Token([]byte("right"))}

	_, err := Client{Token([]byte("wrong"))}.Status(t.Context(), at)
	require.ErrorContains(t, err, "another cluster key")
	_, err = Client{Token(nil)}.Status(t.Context(), start(""))
	require.ErrorContains(t, err, "none yet")
	_, err = right.call(t.Context(), at, &enginepb.Request{Call: &enginepb.Request_Apply{Apply: &enginepb.Catalog{}}})
	require.ErrorContains(t, err, "only the status")
	require.Empty(t, calls)

	status, err := right.Status(t.Context(), at)
	require.NoError(t, err)
	require.EqualValues(t, 7, status.GetStore())
}
