package node

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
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

func (r *rig) testOtherWays() {
	setPaths := func(paths ...v1alpha1.Path) {
		r.change(func() {})
		r.volume.Status.Attachments[0].Paths = paths
		require.NoError(r, r.cluster.Status().Update(r.Context(), r.volume))
	}
	wantOnly := func(address string, rdma bool) {
		r.Helper()
		require.Len(r, r.kernel.controllers, 1)
		require.Equal(r, address, r.kernel.controllers[0].Address)
		require.Equal(r, rdma, r.kernel.controllers[0].RDMA)
		require.NotEmpty(r, r.kernel.devices, "the device outlasts the change")
	}
	loseAndTend := func() {
		r.kernel.controllers[0].Lost, r.kernel.controllers[0].Serving = true, false
		r.service.tend(r.Context(), nil)
	}
	setPaths(v1alpha1.Path{Node: "n1", Address: servingAddress, FallbackAddress: "127.0.0.2", Port: 4460, RDMA: true, Exported: true})
	require.NoError(r, r.stage(csitest.Block()))
	wantOnly(servingAddress, true)

	r.kernel.down = map[string]bool{"rdma": true}
	r.kernel.controllers[0].HasNamespace = false
	loseAndTend()
	wantOnly(servingAddress, true)

	r.kernel.controllers[0].HasNamespace, r.kernel.scansLate = true, true
	loseAndTend()
	require.Len(r, r.kernel.controllers, 2, "the old path holds the device until the new one has found it")
	r.kernel.controllers[1].HasNamespace, r.kernel.scansLate = true, false
	loseAndTend()
	wantOnly(servingAddress, false)
	r.kernel.down[servingAddress] = true
	loseAndTend()
	wantOnly("127.0.0.2", false)

	setPaths(v1alpha1.Path{Node: "n1", Address: "127.0.0.3", Port: 4460, Exported: true})
	r.kernel.down["127.0.0.3"] = true
	loseAndTend()
	wantOnly("127.0.0.2", false)
	clear(r.kernel.down)
	loseAndTend()
	wantOnly("127.0.0.3", false)

	setPaths(v1alpha1.Path{Node: "n1", Address: "127.0.0.4", FallbackAddress: "127.0.0.5", Port: 4460, FallbackRDMA: true, Exported: true})
	r.kernel.down["127.0.0.4"] = true
	loseAndTend()
	wantOnly("127.0.0.5", true)
}
