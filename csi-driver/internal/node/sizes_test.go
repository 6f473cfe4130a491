package node

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/mounts"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/nvme"
)

const oldSize, newSize int64 = 1 << 20, 2 << 20

// multipath adds how Linux scans: the device takes the size of the path, and paths of another size stop being ready.
type multipath struct {
	*kernel
	// By path, the size that its gateway reports.
	sizes   [2]int64
	unready [2]bool
	rescans [2]int
}

// newMultipath has a raw volume at /pod. The first path serves.
func newMultipath(t *testing.T, size int64) (*multipath, *Service) {
	subsystem := nqn.Subsystem("data", "1", 1)
	m := &multipath{sizes: [2]int64{size, size}, kernel: &kernel{
		devices: []nvme.Device{{Subsystem: subsystem, Number: "259:1", Size: size}},
		table:   map[string]mounts.Mount{"/pod": {Device: "259:1"}},
	}}
	for i := range m.sizes {
		m.controllers = append(m.controllers, nvme.Controller{Name: fmt.Sprint("nvme", i), Subsystem: subsystem, HasNamespace: true, Serving: i == 0, Size: size})
	}
	scheme := runtime.NewScheme()
	require.NoError(t, v1alpha1.AddToScheme(scheme))
	api := fake.NewClientBuilder().WithScheme(scheme).Build()
	return m, &Service{API: api, Watcher: api, Initiator: m, Mounts: m, Patience: 200 * time.Millisecond}
}

func (m *multipath) scan(path int, size int64) {
	m.sizes[path], m.controllers[path].Size, m.devices[0].Size, m.unready[path] = size, size, size, false
	for i, controller := range m.controllers {
		m.unready[i] = m.unready[i] || controller.Size != size
	}
}

func (m *multipath) Rescan(controller nvme.Controller) error {
	m.Lock()
	defer m.Unlock()
	path := slices.IndexFunc(m.controllers, func(c nvme.Controller) bool { return c.Name == controller.Name })
	m.rescans[path]++
	m.scan(path, m.sizes[path])
	return nil
}

func (m *multipath) works() bool {
	m.Lock()
	defer m.Unlock()
	return m.devices[0].Size == newSize && !m.unready[slices.IndexFunc(m.controllers, isServing)]
}

func expandTo(ctx context.Context, s *Service, size int64) error {
	_, err := s.NodeExpandVolume(ctx, &csi.NodeExpandVolumeRequest{VolumeId: "data", VolumePath: "/pod", CapacityRange: &csi.CapacityRange{RequiredBytes: size}})
	return err
}

func TestGrowthLeavesALaggingStandbyAlone(t *testing.T) {
	m, service := newMultipath(t, oldSize)
	m.sizes[0] = newSize
	require.NoError(t, expandTo(t.Context(), service, newSize))
	require.True(t, m.works())
	require.Zero(t, m.rescans[1])
}

func TestGrowthWaitsForTheServingPath(t *testing.T) {
	m, service := newMultipath(t, oldSize)
	m.scan(1, newSize)
	require.ErrorContains(t, expandTo(t.Context(), service, newSize), "the kernel sees")
}

func TestTendingEndsAHangAfterGrowth(t *testing.T) {
	m, service := newMultipath(t, newSize)
	m.scan(1, oldSize)
	m.scan(1, newSize)
	ctx, stop := context.WithCancel(t.Context())
	var tending sync.WaitGroup
	tending.Go(func() { service.TendPaths(ctx) })
	defer tending.Wait()
	defer stop()
	require.Eventually(t, m.works, 3*time.Second, time.Millisecond, "a plugin that has just started cannot know what the sizes were")
}

func TestTendingRescansOnlyAfterAChange(t *testing.T) {
	for name, steps := range map[string][]func(*multipath){
		"a standby lags": {func(m *multipath) { m.scan(1, oldSize) }, func(m *multipath) { m.scan(1, newSize) }},
		"a standby reconnects and catches up between two looks": {
			func(m *multipath) { m.controllers[1].Lost = true },
			func(m *multipath) { m.controllers[1].Lost = false; m.scan(1, oldSize); m.scan(1, newSize) },
		},
		"failover to a standby whose announcement was lost": {
			func(m *multipath) { m.scan(1, oldSize); m.sizes[1] = newSize },
			func(m *multipath) { m.controllers[0].Serving, m.controllers[1].Serving = false, true },
		},
		"failover to a standby that is not ready": {
			func(m *multipath) { m.unready[1] = true },
			func(m *multipath) { m.controllers[0].Serving, m.controllers[1].Serving = false, true },
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, service := newMultipath(t, newSize)
			seen := service.rescanChanged(t.Context(), nil)
			for _, step := range steps {
				step(m)
				seen = service.rescanChanged(t.Context(), seen)
				require.True(t, m.works())
				seen = service.rescanChanged(t.Context(), seen)
			}
			rescans := m.rescans
			service.rescanChanged(t.Context(), seen)
			require.Equal(t, rescans, m.rescans)
		})
	}
}

func TestTendingSparesAPathThatMayBeFrozen(t *testing.T) {
	m, service := newMultipath(t, newSize)
	service.Patience, m.controllers[1].Serving = time.Hour, true
	seen := service.rescanChanged(t.Context(), nil)
	require.Zero(t, m.rescans)
	service.Patience = 0
	service.rescanChanged(t.Context(), seen)
	require.Equal(t, [2]int{1, 1}, m.rescans)
}
