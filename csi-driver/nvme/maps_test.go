package nvme

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"orlop.io/orlop/csi-driver/internal/devmapper"
	"orlop.io/orlop/csi-driver/internal/nqn"
)

var subsystem = nqn.Subsystem("data", "1", 1)

// host models a kernel without native multipath that has one volume. The lab's suites run the real one.
type host struct {
	*testing.T
	sync.Mutex
	sys     string
	serving string
	// A frozen controller answers nothing until this is closed.
	frozen map[string]chan struct{}

	name         string
	live, loaded devmapper.Table
	// By group.
	paths          []string
	failed         []bool
	group          int
	queues, doomed bool
	afterLoad      func()
}

func newHost(t *testing.T) *host {
	h := &host{T: t, sys: t.TempDir(), serving: "nvme2"}
	for controller := 1; controller <= 3; controller++ {
		h.connect(controller)
	}
	return h
}

func (h *host) write(path, text string) {
	path = filepath.Join(h.sys, path)
	assert.NoError(h, os.MkdirAll(filepath.Dir(path), 0o700))
	assert.NoError(h, os.WriteFile(filepath.Join(h.sys, "new"), []byte(text), 0o600))
	assert.NoError(h, os.Rename(filepath.Join(h.sys, "new"), path))
}

func (h *host) change(edit func()) {
	h.Lock()
	defer h.Unlock()
	edit()
}

func (h *host) connect(controller int) {
	dir := fmt.Sprintf("class/nvme/nvme%d/", controller)
	h.write(dir+"state", "live")
	h.write(dir+"rescan_controller", "")
	h.resize(controller, 2048)
	h.write(dir+fmt.Sprintf("nvme%dn1/dev", controller), fmt.Sprint("259:", controller))
	h.write(dir+fmt.Sprintf("nvme%dn1/uuid", controller), "some-uuid")
	h.write(dir+"subsysnqn", subsystem)
}

func (h *host) resize(controller, sectors int) {
	h.write(fmt.Sprintf("class/nvme/nvme%[1]d/nvme%[1]dn1/size", controller), strconv.Itoa(sectors))
}

func (h *host) drop(controller string) {
	assert.NoError(h, os.Rename(filepath.Join(h.sys, "class/nvme", controller), filepath.Join(h.TempDir(), "gone")))
}

func (h *host) plugin() *Initiator {
	return &Initiator{Sys: h.sys, Dev: "/dev", maps: mapState{mapper: h, readANA: func(controller string) (bool, error) {
		h.Lock()
		serves, frozen := filepath.Base(controller) == h.serving, h.frozen[filepath.Base(controller)]
		h.Unlock()
		if frozen != nil {
			<-frozen
		}
		return serves, nil
	}}}
}

// start runs a new plugin until it is stopped.
func (h *host) start() (plugin *Initiator, stop func()) {
	ctx, cancel := context.WithCancel(h.Context())
	var running sync.WaitGroup
	plugin, stop = h.plugin(), func() { cancel(); running.Wait() }
	running.Go(func() { plugin.KeepMaps(ctx) })
	h.Cleanup(stop)
	return plugin, stop
}

// await waits until the next I/O would go to a path, with those others ready for a failover.
func (h *host) await(current string, others ...string) {
	h.Helper()
	require.EventuallyWithT(h, func(c *assert.CollectT) {
		h.Lock()
		defer h.Unlock()
		require.NotEmpty(c, h.paths)
		assert.Equal(c, current, h.paths[h.group-1])
		ready := append(others, current)
		assert.Subset(c, h.paths, ready)
		for group, path := range h.paths {
			assert.Equal(c, slices.Contains(ready, path), !h.failed[group], path)
		}
		assert.True(c, h.queues)
	}, 20*time.Second, 10*time.Millisecond)
}

func (h *host) on(name string, work func()) error {
	h.Lock()
	defer h.Unlock()
	if name != h.name {
		return fs.ErrNotExist
	}
	work()
	return nil
}

func (h *host) Create(name string) error {
	h.change(func() {
		h.name, h.live, h.paths = name, devmapper.Table{}, nil
		h.write("block/dm-0/dev", "253:0")
		h.write("block/dm-0/dm/name", name)
	})
	return nil
}

func (h *host) Status(name string) (table devmapper.Table, err error) {
	err = h.on(name, func() {
		table = h.live
		table.Text = fmt.Sprintf("2 0 0 0 %d %d ", len(h.paths), h.group)
		for group, path := range h.paths {
			table.Text += fmt.Sprintf("E 0 1 0 %s %s 0 ", path, map[bool]string{true: "F", false: "A"}[h.failed[group]])
		}
	})
	return table, err
}

func (h *host) Load(name string, table devmapper.Table) error {
	return h.on(name, func() {
		if h.loaded = table; h.afterLoad != nil {
			h.afterLoad()
		}
	})
}

func (h *host) Clear(name string) error { return h.on(name, func() { h.loaded = devmapper.Table{} }) }

func (h *host) Resume(name string) error {
	return h.on(name, func() {
		h.live, h.paths = h.loaded, regexp.MustCompile(`\d+:\d+`).FindAllString(h.loaded.Text, -1)
		h.failed = make([]bool, len(h.paths))
		assert.Equal(h, strconv.Itoa(len(h.paths)), strings.Fields(h.live.Text)[3])
		h.queues = strings.Contains(h.live.Text, "queue_if_no_path")
		h.group, _ = strconv.Atoi(strings.Fields(h.live.Text)[4])
		h.write("block/dm-0/size", fmt.Sprint(h.live.Size/512))
	})
}

func (h *host) Message(name, message string) error {
	return h.on(name, func() {
		switch order, argument, _ := strings.Cut(message, " "); order {
		case "reinstate_path", "fail_path":
			for group, path := range h.paths {
				if path == argument {
					h.failed[group] = order == "fail_path"
				}
			}
		case "switch_group":
			h.group, _ = strconv.Atoi(argument)
		default:
			h.queues = order == "queue_if_no_path"
		}
	})
}

func (h *host) Rename(name, to string) error {
	return h.on(name, func() { h.name = to; h.write("block/dm-0/dm/name", to) })
}

func (h *host) Remove(name string) error { return h.on(name, func() { h.doomed = true }) }

func TestAMapFollowsThePathThatServes(t *testing.T) {
	h := newHost(t)
	plugin, stop := h.start()
	h.await("259:2", "259:1", "259:3")
	require.Equal(t, []Device{{Subsystem: subsystem, UUID: "some-uuid", Path: "/dev/dm-0", Number: "253:0", Size: 1 << 20}}, plugin.Devices())
	for _, controller := range plugin.Controllers() {
		require.True(t, controller.HasNamespace)
		require.Equal(t, controller.Name == "nvme2", controller.Serving)
	}

	// While no plugin runs, the gateway dies, and I/O fails on the others before one takes over.
	stop()
	h.change(func() {
		h.write("class/nvme/nvme2/state", "connecting")
		h.serving, h.failed = "nvme3", slices.Repeat([]bool{true}, len(h.paths))
	})
	h.start()
	h.await("259:3", "259:1")

	thaw := make(chan struct{})
	defer close(thaw)
	h.change(func() { h.serving, h.frozen = "nvme1", map[string]chan struct{}{"nvme3": thaw} })
	h.await("259:1", "259:3")

	h.change(func() { h.connect(4); h.drop("nvme2") })
	h.await("259:1", "259:3", "259:4")
}

// submit does as choose_pgpath and multipath_end_io in Linux's dm-mpath.c. It is false for I/O that stays queued.
func (h *host) submit(serving string) bool {
	h.Lock()
	defer h.Unlock()
	for h.failed[h.group-1] || h.paths[h.group-1] != serving {
		h.failed[h.group-1] = true
		next := slices.Index(h.failed, false)
		if next < 0 {
			return false
		}
		h.group = next + 1
	}
	return true
}

func TestTheKernelFailsOverAgainAndAgainWithNoPlugin(t *testing.T) {
	h := newHost(t)
	plugin, name := h.plugin(), mapName(subsystem)
	for range 2 {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			require.NoError(c, plugin.updateMap(name, plugin.pathsByMap()[name]))
			require.NotEmpty(c, h.paths)
			require.NotContains(c, h.failed, true)
		}, 20*time.Second, 10*time.Millisecond)
		for _, serving := range []string{"259:1", "259:3", "259:2", "259:1", "259:3", "259:2", "259:1"} {
			require.True(t, h.submit(serving))
		}
	}
}

func TestAMapGrowsWithThePathThatServes(t *testing.T) {
	h := newHost(t)
	plugin, _ := h.start()
	h.await("259:2", "259:1", "259:3")
	h.change(func() { h.live.ReadOnly = true; h.resize(1, 4096); h.resize(2, 4096) })
	h.await("259:2", "259:1")
	require.EqualValues(t, 2<<20, plugin.Devices()[0].Size)
	require.Equal(t, "1", attribute(h.sys, "class/nvme/nvme3/rescan_controller"))
	h.change(func() { h.resize(3, 4096) })
	h.await("259:2", "259:1", "259:3")
	h.change(func() { require.True(t, h.live.ReadOnly) })
}

func TestAMapGoesWithItsLastPath(t *testing.T) {
	h := newHost(t)
	plugin, name := h.plugin(), mapName(subsystem)
	require.NoError(t, plugin.updateMap(name, plugin.pathsByMap()[name]))
	for _, controller := range plugin.Controllers() {
		require.True(t, h.queues && !h.doomed)
		h.drop(controller.Name)
		require.NoError(t, plugin.Disconnect(controller))
	}
	require.True(t, !h.queues && h.doomed)
	h.connect(2)
	require.Empty(t, plugin.Devices(), "a map that failed writes is not used again, though a mount still holds it")
}

func TestAMapNeverGetsAnotherVolumesDevice(t *testing.T) {
	h := newHost(t)
	h.afterLoad = func() { h.write("class/nvme/nvme3/subsysnqn", nqn.Subsystem("other", "2", 1)) }
	plugin, name := h.plugin(), mapName(subsystem)
	require.ErrorIs(t, plugin.updateMap(name, plugin.pathsByMap()[name]), errPathChanged)
	require.Empty(t, h.paths)
	require.Empty(t, plugin.Devices())
}
