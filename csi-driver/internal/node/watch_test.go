package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

// background runs a loop of the service until the test ends.
func (r *rig) background(loop func(context.Context)) {
	var running sync.WaitGroup
	r.Cleanup(running.Wait)
	running.Go(func() { loop(r.Context()) })
}

func (r *rig) testNewGateways() {
	address := func(gateway int) string { return fmt.Sprint("127.0.0.", gateway) }
	list := func(gateways ...int) {
		r.change(func() {})
		r.volume.Status.Attachments[0].Paths = nil
		for _, gateway := range gateways {
			r.volume.Status.Attachments[0].Paths = append(r.volume.Status.Attachments[0].Paths,
				v1alpha1.Path{Node: fmt.Sprint("n", gateway), Address: address(gateway), Port: 4460, Exported: true})
		}
		require.NoError(r, r.cluster.Status().Update(r.Context(), r.volume))
	}
	await := func(gateways ...int) {
		r.Helper()
		var want []string
		for _, gateway := range gateways {
			want = append(want, address(gateway))
		}
		require.EventuallyWithT(r, func(c *assert.CollectT) {
			var got []string
			for _, controller := range r.kernel.Controllers() {
				got = append(got, controller.Address)
			}
			assert.ElementsMatch(c, want, got)
		}, r.service.Patience/4, 20*time.Millisecond)
	}
	refuse := func(down map[string]bool) {
		r.kernel.Lock()
		defer r.kernel.Unlock()
		r.kernel.down = down
	}
	require.NoError(r, r.stage(csitest.Block()))
	device := r.kernel.Devices()
	// The real value, so that each step has ended before a periodic round could do its work.
	r.service.Patience = time.Minute
	list(1, 2, 3, 4)
	// As in any real cluster, etcd's last write is not a volume's when the watch starts.
	require.NoError(r, r.cluster.Create(r.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n4"}}))
	r.background(r.service.TendPaths)
	await(1, 2, 3, 4)
	list(2, 3, 4)
	await(2, 3, 4)

	// Paths that work are kept while no listed one does.
	refuse(map[string]bool{address(5): true, address(6): true})
	for _, gateways := range [][]int{nil, {5, 6}} {
		list(gateways...)
		apitest.Eventually(r.T, func(c *assert.CollectT) {
			require.NotNil(c, r.service.watches.volume(r.volume.Name))
			assert.Equal(c, r.volume.ResourceVersion, r.service.watches.volume(r.volume.Name).ResourceVersion)
		})
		require.Never(r, func() bool { return len(r.kernel.Controllers()) != 3 }, 300*time.Millisecond, 20*time.Millisecond)
	}
	refuse(nil)
	await(5, 6)
	require.Equal(r, device, r.kernel.Devices())
}

func (r *rig) testMendDuringUnstage() {
	r.kernel.down = map[string]bool{"127.0.0.2": true, "127.0.0.3": true}
	require.NoError(r, r.stage(csitest.Block()))
	clear(r.kernel.down)
	r.kernel.duringConnect = func() { require.NoError(r, r.unstage()) }
	r.service.tend(r.Context(), nil)
	require.Empty(r, r.kernel.Controllers())

	require.NoError(r, r.stage(csitest.Block()))
	require.NoError(r, r.kernel.Disconnect(r.kernel.Controllers()[2]))
	r.service.tend(r.Context(), nil)
	require.Len(r, r.kernel.Controllers(), 3, "a volume that is staged again is mended again")
}
