package agent

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// The agent's connections hang until the store is open again, so no cache can have synced by then.
func (s *suite) testOutageEnds(t *testing.T, restConfig *rest.Config) {
	ended := make(chan struct{})
	restConfig = rest.CopyConfig(restConfig)
	restConfig.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		select {
		case <-ended:
			return new(net.Dialer).DialContext(ctx, network, address)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	s.startAgent(t, restConfig)
	s.testReopen(t)

	require.NoError(t, s.Get(t.Context(), client.ObjectKeyFromObject(s.node), s.node))
	s.node.Status.AskedAt = metav1.Now()
	require.NoError(t, s.Status().Update(t.Context(), s.node))
	close(ended)
	s.Await(t, s.node, func(c *assert.CollectT) { require.Zero(c, s.node.Status.AskedAt, "the agent has not answered") })
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonServing)
}
