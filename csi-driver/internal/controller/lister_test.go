package controller

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

func TestANodeThatMakesNoProgressGivesWayToAnother(t *testing.T) {
	node := func(end uint64) (at v1alpha1.MemberEndpoint) {
		body, err := proto.Marshal(&enginepb.Response{Result: &enginepb.Response_Changes{Changes: &enginepb.Changes{End: end, Current: []bool{true}}}})
		require.NoError(t, err)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, err := w.Write(body)
			assert.NoError(t, err)
		}))
		t.Cleanup(server.Close)
		at.Address, at.QueryPort = "127.0.0.1", int32(server.Listener.Addr().(*net.TCPAddr).Port)
		return at
	}
	l := &lister{nodes: []v1alpha1.MemberEndpoint{node(0), node(4096)}}
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	_, end, err := l.next(ctx, &enginepb.GetChanges{})
	require.NoError(t, err)
	require.EqualValues(t, 4096, end)
}
