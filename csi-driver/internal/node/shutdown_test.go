package node

import (
	"context"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

func (r *rig) testShutDown() {
	use, kubelet := csitest.Mount("", "noatime"), r.TempDir()
	asPod := func(uid string) { r.target = filepath.Join(kubelet, "pods", uid, "volumes/kubernetes.io~csi/pv/mount") }
	awaitReport := func(want string) {
		r.Helper()
		r.cluster.Await(r.T, r.volume, func(c *assert.CollectT) { assert.Equal(c, want, r.volume.Annotations[v1alpha1.ShutDownAnnotation]) })
	}
	// A report holds the volume's lock for a moment, and kubelet tries again.
	retried := func(call func() error) (err error) {
		apitest.Eventually(r.T, func(c *assert.CollectT) {
			err = call()
			assert.NotEqual(c, codes.Aborted, status.Code(err))
		})
		return err
	}
	publish := func() error { return retried(func() error { return r.publish(use, false) }) }
	set := func(shutDown, full bool) {
		r.kernel.Lock()
		defer r.kernel.Unlock()
		r.kernel.shutDown, r.kernel.full = shutDown, full
	}
	asPod("old")
	require.NoError(r, r.stage(use))
	require.NoError(r, publish())
	made := r.ext4UUID()
	r.background(r.service.TendPaths)
	r.background(func(ctx context.Context) { r.service.ReportShutdowns(ctx, 20*time.Millisecond) })

	set(true, true)
	awaitReport("n1:old")
	require.NoError(r, publish(), "kubelet repeats that call after its own restart")
	asPod("new")
	csitest.Refused(r.T, publish(), codes.Unavailable, "has shut down")

	asPod("old")
	require.NoError(r, retried(r.unpublish))
	asPod("new")
	csitest.Refused(r.T, publish(), codes.Unavailable, "no space left")
	set(false, false)
	require.NoError(r, publish())
	require.Equal(r, []string{"noatime"}, r.kernel.options[r.staging])
	require.Equal(r, made, r.ext4UUID())
	awaitReport("")

	other := &Service{API: r.cluster.OnNode(r.T, "orlop-csi-node", "n2")}
	for _, forged := range []string{"n1:new", "n2:new"} {
		require.ErrorContains(r, other.annotate(r.Context(), r.volume.Name, &forged), "attached to it")
	}
	require.ErrorContains(r, r.service.annotate(r.Context(), r.volume.Name, new("n2:new")), "attached to it")
}
