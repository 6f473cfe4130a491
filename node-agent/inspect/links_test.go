package inspect

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAListenerAndARefusalBothShowThatTheWayIsOpen(t *testing.T) {
	var ports []int
	for i := range 2 {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		if ports = append(ports, listener.Addr().(*net.TCPAddr).Port); i == 0 {
			require.NoError(t, listener.Close())
		}
	}
	link := probe("127.0.0.1", ports)
	require.Empty(t, link.SilentPorts)
	require.Positive(t, link.Latency)
	require.False(t, link.DropsLarge)
}
