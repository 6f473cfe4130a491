package controller

import (
	"context"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/internal/serving/servingtest"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/query"
)

func TestANodeThatMakesNoProgressGivesWayToAnother(t *testing.T) {
	install := servingtest.New(t, "token")
	https, err := serving.NewClient(install.Access)
	require.NoError(t, err)
	node := func(end uint64) (at v1alpha1.MemberEndpoint) {
		body, err := proto.Marshal(&enginepb.QueryResult{Result: &enginepb.QueryResult_Changes{Changes: &enginepb.Changes{End: end, Current: []bool{true}}}})
		require.NoError(t, err)
		at.Endpoint = install.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, err := w.Write(body)
			assert.NoError(t, err)
		}))
		return at
	}
	l := &lister{agents: query.Client{HTTPS: https}, nodes: []v1alpha1.MemberEndpoint{node(0), node(4096)}}
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	_, end, err := l.next(ctx, &enginepb.GetChanges{})
	require.NoError(t, err)
	require.EqualValues(t, 4096, end)
}
