package node

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/nvme"
)

func TestAGatewayThatIsDownIsLeftForLater(t *testing.T) {
	paths := []v1alpha1.Path{{Address: "127.0.0.1", Exported: true, Down: true}, {Address: "127.0.0.2", Exported: true}, {Address: "127.0.0.3"}}
	require.Equal(t, paths[1:2], missingPaths(paths, nil))

	paths[1].Down = true
	require.Equal(t, paths[:2], missingPaths(paths, nil), "the status may be stale, and nothing else can be tried")

	paths[0].Down = false
	require.Equal(t, paths[:1], missingPaths(paths, []nvme.Controller{{Address: "127.0.0.2"}}))
}
