// Package jobtest runs jobs in tests that need no API server.
package jobtest

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"orlop.io/orlop/node-agent/internal/job"
)

// Run starts a manager with the jobs that setup adds, and stops it when the test ends.
// Its API server never answers.
func Run(ctx context.Context, t *testing.T, setup func(manager.Manager) error) {
	t.Helper()
	silent, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, silent.Close()) })
	mgr, err := job.NewManager(ctx, &rest.Config{Host: "http://" + silent.Addr().String()})
	require.NoError(t, err)
	require.NoError(t, setup(mgr))
	ended := make(chan error)
	go func() { ended <- mgr.Start(t.Context()) }()
	t.Cleanup(func() { require.NoError(t, <-ended) })
}
