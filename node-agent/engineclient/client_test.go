package engineclient_test

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/internal/enginetest"
)

func TestAnEngineIsFoundSoonAfterAnOutage(t *testing.T) {
	engine := enginetest.New(filepath.Join(t.TempDir(), "%e#?.sock"))
	client := engineclient.New(engine.Socket)
	defer client.Close()
	status := func() error {
		_, err := client.WithTimeout().Status(t.Context())
		return err
	}
	// gRPC's own back-off would try after 1 s, and next after 2.6 s.
	for range 2 {
		err := status()
		require.ErrorContains(t, err, "no answer on "+engine.Socket)
		require.NotErrorIs(t, err, context.DeadlineExceeded)
		time.Sleep(1100 * time.Millisecond)

		engine.Start(t)
		require.Eventually(t, func() bool { return status() == nil }, time.Second, 10*time.Millisecond)
		engine.Stop()
	}
}
