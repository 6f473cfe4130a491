package node

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/csitest"
	"orlop.io/orlop/csi-driver/internal/mounts"
	"orlop.io/orlop/csi-driver/nvme"
)

func (r *rig) testFilesystem() {
	use := csitest.Mount("", "noatime")
	for range 2 {
		require.NoError(r, r.stage(use))
		require.NoError(r, r.publish(use, true))
	}
	require.Len(r, r.kernel.Controllers(), 3)
	require.Equal(r, content.Used, r.recorded())
	require.Equal(r, []string{"noatime"}, r.kernel.options[r.staging])
	require.Equal(r, mounts.Mount{Device: "259:1", Type: "ext4", ReadOnly: true}, r.kernel.table[r.target])
	csitest.Refused(r.T, r.publish(use, false), codes.AlreadyExists, "readOnly true")
	csitest.Refused(r.T, r.stage(csitest.Mount("xfs")), codes.AlreadyExists, "staged as ext4")

	usage, err := r.stats()
	require.NoError(r, err)
	require.Len(r, usage, 2)
	require.Positive(r, usage[0].GetTotal())

	for range 2 {
		require.NoError(r, r.unpublish())
		require.NoError(r, r.unstage())
	}
	require.NoDirExists(r, r.target)
	require.Empty(r, r.kernel.table)
	require.Empty(r, r.kernel.Controllers())
	_, err = r.stats()
	csitest.Refused(r.T, err, codes.NotFound, "not mounted")
}

func (r *rig) testXFS() {
	require.NoError(r, r.stage(csitest.Mount("xfs")))
	require.Equal(r, "xfs", r.kernel.table[r.staging].Type)
	require.Equal(r, []string{"nouuid"}, r.kernel.options[r.staging])

	// xfs_growfs fails now, because nothing is really mounted. That must not keep the pod from its data.
	require.NoError(r, r.unstage())
	require.NoError(r, r.stage(csitest.Mount("")))
	require.Equal(r, "xfs", r.kernel.table[r.staging].Type)
}

func (r *rig) testRaw() {
	before := r.digest()
	require.NoError(r, r.stage(csitest.Block()))
	require.NoError(r, r.publish(csitest.Block(), false))
	require.FileExists(r, r.target)
	usage, err := r.stats()
	require.NoError(r, err)
	require.EqualValues(r, 32<<20, usage[0].GetTotal())
	require.NoError(r, r.unpublish())
	require.NoError(r, r.unstage())

	// The pod may have written only where no probe looks.
	csitest.Refused(r.T, r.stage(csitest.Mount("")), codes.FailedPrecondition, "it may hold data")
	require.Equal(r, before, r.digest())
}

func (r *rig) testOnePod() {
	use, first := csitest.Mount(""), r.target
	use.AccessMode.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	require.NoError(r, r.stage(use))
	require.NoError(r, r.publish(use, false))
	require.NoError(r, r.publish(use, false))
	r.target += "-2"
	csitest.Refused(r.T, r.publish(use, false), codes.FailedPrecondition, "in use at "+first)
	require.NoError(r, r.kernel.Unmount(first))
	require.NoError(r, r.publish(use, false))
}

// The plugin stopped after the bind, before it made that read-only.
func (r *rig) testResumedBind() {
	use := csitest.Mount("")
	require.NoError(r, r.stage(use))
	require.NoError(r, r.kernel.Mount(r.staging, r.target, "", []string{"bind"}))
	require.NoError(r, r.publish(use, true))
	require.True(r, r.kernel.table[r.target].ReadOnly)
	require.False(r, r.kernel.table[r.staging].ReadOnly)
}

func (r *rig) testNoDriver() {
	r.kernel.lacks = errors.New("the kernel has no nvme-tcp driver")
	csitest.Refused(r.T, r.stage(csitest.Mount("")), codes.FailedPrecondition, `on node "n1": the kernel has no nvme-tcp`)
	r.kernel.lacks = nil
	require.NoError(r, r.stage(csitest.Mount("")))
}

func (r *rig) testNotStaged() {
	csitest.Refused(r.T, r.publish(csitest.Block(), false), codes.FailedPrecondition, "not staged")
	csitest.Refused(r.T, r.publish(csitest.Mount(""), false), codes.FailedPrecondition, "not staged")
	require.NoError(r, r.stage(csitest.Block()))
	csitest.Refused(r.T, r.publish(csitest.Mount(""), false), codes.FailedPrecondition, "not staged")
	r.kernel.table[r.staging] = mounts.Mount{Device: "8:1", Type: "ext4"}
	csitest.Refused(r.T, r.publish(csitest.Mount(""), false), codes.FailedPrecondition, "not staged")
	require.NoDirExists(r, r.target)

	stray := filepath.Join(r.target, "stray")
	require.NoError(r, os.Mkdir(r.target, 0o700))
	require.NoError(r, touch(stray))
	require.Error(r, r.unpublish())
	require.FileExists(r, stray)
}

func (r *rig) testGatewaysDown() {
	r.kernel.down = map[string]bool{servingAddress: true, "127.0.0.3": true}
	csitest.Refused(r.T, r.stage(csitest.Block()), codes.Unavailable, `node "n1" at 127.0.0.1, port 4460: connection refused`)
	delete(r.kernel.down, servingAddress)
	require.NoError(r, r.stage(csitest.Block()))
	r.service.tend(r.Context(), nil)
	require.Len(r, r.kernel.Controllers(), 2)
	clear(r.kernel.down)
	r.service.tend(r.Context(), nil)
	require.Len(r, r.kernel.Controllers(), 3)
}

func (r *rig) testForcedDetach() {
	use := csitest.Mount("")
	require.NoError(r, r.stage(use))
	require.NoError(r, r.publish(use, false))
	r.change(func() { r.volume.Spec.Attachments = nil })
	r.kernel.loseGateways()
	csitest.Refused(r.T, r.stage(use), codes.FailedPrecondition, "not attached")

	r.attach()
	csitest.Refused(r.T, r.publish(use, false), codes.FailedPrecondition, "not staged")
	require.NoError(r, r.stage(use))
	require.NoError(r, r.publish(use, false))
	require.Len(r, r.kernel.Controllers(), 3)
	require.Equal(r, "259:4", r.kernel.table[r.staging].Device)
	require.Equal(r, "259:4", r.kernel.table[r.target].Device)
}

func (r *rig) testAbandoned() {
	twoRounds := func() {
		first := r.service.tend(r.Context(), nil)
		require.NotEmpty(r, r.kernel.Controllers())
		time.Sleep(r.service.Patience)
		r.service.tend(r.Context(), first)
	}
	require.NoError(r, r.stage(csitest.Block()))
	r.kernel.loseGateways()
	twoRounds()
	require.Len(r, r.kernel.Controllers(), 3, "an outage is waited out")

	foreign := nvme.Controller{Name: "nvme9", Subsystem: "nqn.2019-05.io.example:other"}
	r.kernel.controllers = []nvme.Controller{r.kernel.controllers[0], foreign}
	r.kernel.controllers[0].Serving = true
	require.NoError(r, r.cluster.Delete(r.Context(), r.volume))
	twoRounds()
	require.Len(r, r.kernel.Controllers(), 2, "I/O goes on without the object")

	r.kernel.loseGateways()
	twoRounds()
	require.Equal(r, []nvme.Controller{foreign}, r.kernel.Controllers())
}

func (r *rig) testSlowUnstage() {
	require.NoError(r, r.stage(csitest.Mount("")))
	r.kernel.dirty = true
	ended := make(chan error)
	go func() {
		err := r.unstage()
		for status.Code(err) == codes.Aborted {
			err = r.unstage()
		}
		ended <- err
	}()
	apitest.Eventually(r.T, func(c *assert.CollectT) { assert.Equal(c, codes.Aborted, status.Code(r.unpublish())) })
	time.Sleep(2 * r.service.Patience)
	require.Len(r, r.kernel.Controllers(), 3, "writes that are served are never dropped")

	r.kernel.Lock()
	r.kernel.dirty = false
	r.kernel.Unlock()
	close(r.kernel.flushed)
	require.NoError(r, <-ended)
	require.Empty(r, r.kernel.Controllers())
}

func (r *rig) testUnstageWithoutGateways() {
	require.NoError(r, r.stage(csitest.Mount("")))
	r.kernel.dirty = true
	r.kernel.loseGateways()
	r.service.API = nil
	start := time.Now()
	require.NoError(r, r.unstage())
	require.Greater(r, time.Since(start), r.service.Patience)
	require.Empty(r, r.kernel.table)
	require.Empty(r, r.kernel.Controllers())
}

func (r *rig) testGatewaysLostDuringStage() {
	r.kernel.dirty = true
	r.kernel.duringMount = func() {
		r.kernel.loseGateways()
		<-r.kernel.flushed
	}
	csitest.Refused(r.T, r.stage(csitest.Mount("")), codes.Unavailable, "no gateway serves it")
	require.NoError(r, r.unstage())

	r.kernel.duringMount = nil
	require.NoError(r, r.stage(csitest.Mount("")))
}
