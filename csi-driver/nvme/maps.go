package nvme

// Without native multipath, each path has a block device of its own, and a dm-multipath map joins them.
// This file makes the map behave as the native device does:
//
//   - It exists from when a path first serves until the last path's device has gone.
//   - Its I/O waits while no path serves, and fails once the map is retired.
//   - A retired map is never used again, because writes to it may have been lost.
//
// Which path may write is up to the gateways, so a map that is out of date only makes I/O wait.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/uuid"
	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"orlop.io/orlop/csi-driver/internal/devmapper"
	"orlop.io/orlop/csi-driver/internal/nqn"
)

const (
	mapPrefix     = "orlop-path-"
	retiredPrefix = "orlop-gone-"
	// A map whose I/O waits is looked at on each tick, and the others on every fifth.
	mapTick, ticksPerRound = 200 * time.Millisecond, 5
)

// mapper is the kernel's device-mapper. See devmapper.Control.
type mapper interface {
	Create(name string) error
	Status(name string) (devmapper.Table, error)
	Load(name string, table devmapper.Table) error
	Clear(name string) error
	Resume(name string) error
	Message(name, message string) error
	Rename(name, to string) error
	Remove(name string) error
}

// mapState holds nothing that the first round after a restart does not find again.
type mapState struct {
	// One change at a time for each map, and one question for each controller.
	changes, questions singleflight.Group
	// By controller, its verdict. By map, why its last change failed.
	verdicts, faults sync.Map

	// Tests replace the kernel with these.
	mapper  mapper
	readANA func(controller string) (serves bool, err error)
}

// path is a controller with a block device of its own.
type path struct {
	Controller
	device Device
}

func (i *Initiator) mapper() mapper {
	if i.maps.mapper != nil {
		return i.maps.mapper
	}
	return devmapper.Control(filepath.Join(i.Dev, "mapper/control"))
}

// mapName is a hash, because an NQN can be longer than a map's name.
func mapName(subsystem string) string {
	return mapPrefix + uuid.NewSHA1(uuid.NameSpaceURL, []byte(subsystem)).String()
}

// ownDevice is the folder of a controller's own block device, or empty.
func ownDevice(controllerDir string) string {
	for _, dir := range glob(controllerDir, "nvme*n*") {
		// Native multipath's are named like nvme0c1n1.
		if !strings.Contains(filepath.Base(dir), "c") {
			return dir
		}
	}
	return ""
}

// pathsByMap has Orlop's subsystems alone.
func (i *Initiator) pathsByMap() map[string][]path {
	paths := map[string][]path{}
	for _, controller := range i.Controllers() {
		if _, ours := nqn.Volume(controller.Subsystem); !ours {
			continue
		}
		if dir := ownDevice(filepath.Join(i.Sys, "class/nvme", controller.Name)); dir != "" {
			name := mapName(controller.Subsystem)
			paths[name] = append(paths[name], path{controller, i.describe(controller.Subsystem, dir)})
		}
	}
	return paths
}

// mapDirs has the folder in sysfs of each of Orlop's maps, by its name.
func (i *Initiator) mapDirs() map[string]string {
	dirs := map[string]string{}
	for _, dir := range glob(i.Sys, "block/dm-*") {
		if name := attribute(dir, "dm/name"); strings.HasPrefix(name, mapPrefix) || strings.HasPrefix(name, retiredPrefix) {
			dirs[name] = dir
		}
	}
	return dirs
}

func (i *Initiator) mappedDevices() (devices []Device) {
	dirs := i.mapDirs()
	if len(dirs) == 0 {
		return nil
	}
	for name, paths := range i.pathsByMap() {
		if dir, found := dirs[name]; found {
			device := i.describe(paths[0].Subsystem, dir)
			// It has no size until its first table is in use.
			if device.UUID = paths[0].device.UUID; device.Size > 0 {
				devices = append(devices, device)
			}
		}
	}
	return devices
}

// KeepMaps keeps each volume's map on the path that serves, until ctx ends. With native multipath it returns at once.
func (i *Initiator) KeepMaps(ctx context.Context) {
	var names []string
	ticker := time.NewTicker(mapTick)
	defer ticker.Stop()
	for tick := 0; !i.HasNativeMultipath(); tick++ {
		var due []string
		if tick%ticksPerRound != 0 {
			due = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !i.queues(name) })
		}
		if len(due) > 0 || tick%ticksPerRound == 0 {
			paths := i.pathsByMap()
			if len(due) == 0 {
				names = slices.Collect(maps.Keys(paths))
				due = slices.AppendSeq(slices.Clone(names), maps.Keys(i.mapDirs()))
				slices.Sort(due)
			}
			for _, name := range slices.Compact(due) {
				// A change waits for the I/O under way, which must not hold up the other maps.
				i.maps.changes.DoChan(name, func() (any, error) {
					i.noteFault(ctx, name, i.updateMap(name, paths[name]))
					return nil, nil
				})
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (i *Initiator) queues(name string) bool {
	table, err := i.mapper().Status(name)
	return err == nil && parseMultipathStatus(table.Text).queues()
}

// noteFault logs a fault once, however often it repeats.
func (i *Initiator) noteFault(ctx context.Context, name string, err error) {
	if err == nil {
		i.maps.faults.Delete(name)
	} else if before, _ := i.maps.faults.Swap(name, err.Error()); before != err.Error() {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot update a volume's multipath device")
	}
}

func (i *Initiator) mapFault(subsystem string) string {
	fault, _ := i.maps.faults.Load(mapName(subsystem))
	text, _ := fault.(string)
	return text
}

func (i *Initiator) updateMap(name string, paths []path) error {
	if len(paths) == 0 {
		return i.retireMap(name)
	}
	i.askANA(paths)
	// A frozen gateway's last word may still be that it serves.
	serving := slices.MaxFunc(paths, func(a, b path) int { return i.servedAt(a.Controller).Compare(i.servedAt(b.Controller)) })
	if i.servedAt(serving.Controller).IsZero() {
		serving = path{}
	}
	table, err := i.mapper().Status(name)
	if errors.Is(err, fs.ErrNotExist) && serving.Name != "" {
		err = i.mapper().Create(name)
	}
	if err != nil {
		return ignoreGone(err)
	}

	// The map grows with the path that serves. One that has not heard of that yet cannot be in the table.
	status, size := parseMultipathStatus(table.Text), max(table.Size, serving.device.Size)
	var usable []path
	for _, p := range paths {
		switch {
		case p.Lost && !slices.Contains(status.numbers, p.device.Number):
			// Opening it would wait for its partition scan.
		case p.device.Size >= size:
			usable = append(usable, p)
		case !p.Lost:
			err = errors.Join(err, i.Rescan(p.Controller))
		}
	}
	switch {
	case size == 0:
		return err
	case size != table.Size || !slices.Equal(numbersOf(usable), status.numbers):
		table.Size = size
		return errors.Join(err, i.replaceTable(name, table, usable, serving))
	case slices.Contains(usable, serving):
		return errors.Join(err, i.steer(name, status, usable, serving))
	}
	return err
}

func numbersOf(paths []path) (numbers []string) {
	for _, p := range paths {
		numbers = append(numbers, p.device.Number)
	}
	slices.Sort(numbers)
	return numbers
}

var errPathChanged = errors.New("a path went away while its map was changed")

func (i *Initiator) replaceTable(name string, table devmapper.Table, paths []path, serving path) error {
	for _, p := range paths {
		// Reads that bypass the map, such as udev's, would otherwise keep a lost path's device locked.
		if err := i.order(p.Controller, "fast_io_fail_tmo", 1); err != nil {
			return err
		}
	}
	table.Target, table.Text = "multipath", multipathTable(numbersOf(paths), serving.device.Number)
	if err := i.mapper().Load(name, table); errors.Is(err, unix.EBUSY) {
		return fmt.Errorf(`%w. If the node runs multipathd, add a device with the product "Orlop" to the blacklist in its multipath.conf`, err)
	} else if err != nil {
		return err
	}
	// A number may have passed to another volume since it was read. Now that the table holds it, it cannot.
	for _, p := range paths {
		dir := filepath.Join(i.Sys, "class/nvme", p.Name)
		if attribute(ownDevice(dir), "dev") != p.device.Number || attribute(dir, "subsysnqn") != p.Subsystem {
			return errors.Join(errPathChanged, i.mapper().Clear(name))
		}
	}
	return i.mapper().Resume(name)
}

// steer sends I/O to the path that serves. It also reinstates those that stand by, so that the kernel can
// fail over to them while no plugin runs.
func (i *Initiator) steer(name string, status multipathStatus, paths []path, serving path) error {
	var orders []string
	if slices.Contains(status.failed, serving.device.Number) {
		orders = append(orders, "reinstate_path "+serving.device.Number)
	}
	if group := slices.Index(status.numbers, serving.device.Number) + 1; group != status.group || len(orders) > 0 {
		orders = append(orders, "switch_group "+strconv.Itoa(group))
	}
	for _, p := range paths {
		if p != serving && !p.Lost && slices.Contains(status.failed, p.device.Number) {
			orders = append(orders, "reinstate_path "+p.device.Number)
		}
	}
	return i.tell(name, orders...)
}

func (i *Initiator) tell(name string, orders ...string) error {
	for _, order := range orders {
		if err := i.mapper().Message(name, order); err != nil {
			return err
		}
	}
	return nil
}

// retireMap fails the I/O of a map that has no path left, and has it removed when it is last closed.
func (i *Initiator) retireMap(name string) error {
	if len(i.pathsByMap()[name]) > 0 {
		return nil
	}
	if !strings.HasPrefix(name, retiredPrefix) {
		// This comes first, so that a plugin which is killed here leaves nothing that looks usable.
		retired := retiredPrefix + uuid.NewString()
		if err := i.mapper().Rename(name, retired); err != nil {
			return ignoreGone(err)
		}
		name = retired
	}
	table, err := i.mapper().Status(name)
	if err == nil && table.Size > 0 {
		orders := []string{"fail_if_no_path"}
		for _, number := range parseMultipathStatus(table.Text).numbers {
			orders = append(orders, "fail_path "+number)
		}
		err = i.tell(name, orders...)
	}
	if err == nil {
		err = i.mapper().Remove(name)
	}
	return ignoreGone(err)
}

// retireIfPathless does not leave it to the next round, because a new connect may come before that.
func (i *Initiator) retireIfPathless(subsystem string) (err error) {
	name := mapName(subsystem)
	if i.HasNativeMultipath() || len(i.pathsByMap()[name]) > 0 {
		return nil
	}
	// A call that joins a change under way is not run.
	for ran := false; !ran; {
		_, err, _ = i.maps.changes.Do(name, func() (any, error) {
			ran = true
			i.maps.faults.Delete(name)
			return nil, i.retireMap(name)
		})
	}
	return err
}

// limitQueueing has the kernel fail a map's I/O after that long with no path. The limit is the whole node's.
func (i *Initiator) limitQueueing(subsystem string, seconds int) error {
	if i.HasNativeMultipath() {
		return nil
	}
	parameter := filepath.Join(i.Sys, "module/dm_multipath/parameters/queue_if_no_path_timeout_secs")
	if err := os.WriteFile(parameter, []byte(strconv.Itoa(seconds)), 0); err != nil {
		return ignoreGone(errors.Join(err, i.tell(mapName(subsystem), "fail_if_no_path")))
	}
	// This starts the timer of a map that already has no path.
	return ignoreGone(i.tell(mapName(subsystem), "queue_if_no_path"))
}

func ignoreGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
