package local_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

func TestSnapshots(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	inTurn(t, []subtest{
		{"Family", c.testFamily},
		{"Burst", c.testBurst},
		{"Refusals", c.testSnapshotRefusals},
		{"Adoption", c.testSnapshotAdoption},
		{"Policy", c.testPolicy},
		{"Growth", c.testGrowth},
		{"Limits", c.testLimits},
		{"OrderedWrites", c.testOrderedWrites},
	})
}

func (c *cluster) csi(t *testing.T) *grpc.ClientConn {
	t.Helper()
	connection, err := grpc.NewClient("unix:"+c.path("control", "csi.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { must(t, connection.Close()) })
	return connection
}

func (m *model) clone(size int64) *model {
	other := newModel(size)
	for i, versions := range m.blocks {
		other.blocks[i] = slices.Clone(versions)
	}
	return other
}

func (m *model) churn(t *testing.T, hosts ...disk) {
	t.Helper()
	l := m.startLoad(t, mix{reads: 20, trims: 10, partialWrites: 10, duplicates: 15, maxBlocks: 8}, hosts...)
	must(t, l.await(4*mib))
	must(t, l.stop())
}

// testFamily grows a tree of volumes and snapshots, and deletes it in a random order.
func (c *cluster) testFamily(t *testing.T) {
	models, hosts := map[string]*model{"root": newModel(16 * mib)}, map[string][]disk{}
	hosts["root"] = c.anyPathVolume(t, "root", "16Mi").connectAll(t)
	must(t, models["root"].fill(hosts["root"][0]))
	full := c.usage(t)
	snapshot := func(volume, name string) {
		c.do(t, "snapshot", volume, name)
		models[name] = models[volume].clone(int64(len(models[volume].blocks)) * blockSize)
	}
	derive := func(from, name string, size int64) {
		hosts[name] = c.anyPathVolume(t, name, fmt.Sprint(size), "from="+from).connectAll(t)
		models[name] = models[from].clone(size)
		must(t, models[name].verify(hosts[name]...))
	}
	snapshot("root", "first")
	derive("root", "clone", 16*mib)
	wantEqual(t, "the space after a snapshot and a clone", c.usage(t), full)
	models["root"].churn(t, hosts["root"]...)
	snapshot("root", "second")
	derive("first", "larger", 24*mib)
	must(t, hosts["larger"][0].Deallocate(0, 8*mib))
	for block := range 8 * mib / blockSize {
		models["larger"].record(block, version{}, nil)
	}
	for name := range hosts {
		models[name].churn(t, hosts[name]...)
	}
	snapshot("larger", "third")
	models["larger"].churn(t, hosts["larger"]...)

	names := []string{"root", "first", "clone", "second", "larger", "third"}
	newRandom().Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	t.Logf("deleting %v", names)
	for i, name := range names {
		if hosts[name] == nil {
			derive(name, "restored", int64(len(models[name].blocks))*blockSize)
			closeAll(hosts["restored"])
			c.do(t, "delete", "restored")
		}
		closeAll(hosts[name])
		c.do(t, "delete", name)
		for _, left := range names[i+1:] {
			must(t, models[left].verify(hosts[left]...))
		}
	}
	wantEqual(t, "the space with nothing left", c.usage(t), usage{})
}

// testBurst cuts one volume many times at once, under load.
func (c *cluster) testBurst(t *testing.T) {
	const count = 60
	controller := csi.NewControllerClient(c.csi(t))
	c.underLoad(t, func(_ target, l *load) {
		began := time.Now()
		must(t, inParallel(count, count/2, func(i int) error {
			_, err := controller.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: fmt.Sprint("burst-", i), SourceVolumeId: "load"})
			return err
		}))
		volume := &v1alpha1.Volume{}
		must(t, c.api(t).Get(t.Context(), client.ObjectKey{Name: "load"}, volume))
		t.Logf("%d snapshots took %v and %d cuts; the longest pause was %v", count, time.Since(began), volume.Status.NextCut, l.longestPause())
		if volume.Status.NextCut > 2*count {
			t.Error("most of them came late")
		}
		must(t, inParallel(count, count, func(i int) error {
			_, err := controller.DeleteSnapshot(t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: fmt.Sprint("burst-", i)})
			return err
		}))
	})
}

func (c *cluster) testSnapshotRefusals(t *testing.T) {
	c.volume(t, "source", "8Mi", "sectorSize=4096")
	c.volume(t, "other", "8Mi")
	c.do(t, "snapshot", "source", "kept")
	c.do(t, "snapshot", "source", "kept")
	c.refuses(t, []string{"snapshot", "other", "kept"}, "exists", `Volume "source"`)
	c.refuses(t, []string{"snapshot", "missing", "new"}, `Volume "missing" does not exist`)
	c.refuses(t, []string{"snapshot", "source", "other"}, `Volume "other" has that name`)
	c.refuses(t, []string{"volume", "new", "8Mi", "from=missing"}, "no snapshot and no volume")
	c.refuses(t, []string{"volume", "new", "4Mi", "from=kept"}, `Snapshot "kept" has 8Mi`, "at least")
	c.refuses(t, []string{"volume", "new", "4Mi", "from=source"}, `Volume "source" has 8Mi`, "at least")
	c.refuses(t, []string{"volume", "new", "8Mi", "from=kept", "sectorSize=512"}, "sectorSize 4096")
	host := c.volume(t, "new", "8Mi", "from=kept").connect(t, 1)
	wantEqual(t, "the restored volume's sector", host.SectorSize, 4096)
	host.Close()
	for _, name := range []string{"source", "other", "kept", "new"} {
		c.do(t, "delete", name)
	}
}

// testSnapshotAdoption loses the objects of a snapshot and a clone whose origin has been deleted.
func (c *cluster) testSnapshotAdoption(t *testing.T) {
	data, api := randomBytes(1, 4*mib), c.api(t)
	host := c.volume(t, "gone", "4Mi").connect(t, 1)
	must(t, write(host, 0, data))
	host.Close()
	c.do(t, "snapshot", "gone", "orphan")
	c.volume(t, "heir", "4Mi", "from=gone")
	c.do(t, "delete", "gone")
	objects := map[string]v1alpha1.Stored{"orphan": &v1alpha1.Snapshot{}, "heir": &v1alpha1.Volume{}}
	for name, object := range objects {
		object.SetName(name)
		must(t, api.Delete(t.Context(), object))
	}
	c.patchSpec(t, `{"adopt": %q}`, c.storageCluster(t).Status.ID)
	for name, object := range objects {
		eventually(t, func() error {
			if err := api.Get(t.Context(), client.ObjectKey{Name: name}, object); err != nil || object.AsVolume().Status.Taken {
				return err
			}
			return fmt.Errorf("%s is not taken", name)
		})
	}
	c.patchSpec(t, `{"adopt": null}`)
	for _, v := range []target{c.volume(t, "heir", "4Mi"), c.volume(t, "restored", "4Mi", "from=orphan")} {
		v.onEachPath(t, func(host disk) error { return expect(0, data, host) })
	}
	for _, name := range []string{"orphan", "heir", "restored"} {
		c.do(t, "delete", name)
	}
	wantEqual(t, "the space with nothing left", c.usage(t), usage{})
}

// slots is how many places a writer of ordered numbers goes round, each in a stripe of its own.
const slots = 64

// writeInOrder puts each number into its slot, in the volumes by turns, once the one before is acknowledged.
func writeInOrder(ctx context.Context, hosts []disk, last *atomic.Uint64) error {
	for number := uint64(1); ctx.Err() == nil; number++ {
		block := binary.LittleEndian.AppendUint64(nil, number)
		if err := hosts[number%2].Write(int64(number%slots/2)*mib, append(block, make([]byte, blockSize-8)...)); err != nil {
			return err
		}
		last.Store(number)
	}
	return nil
}

// readInOrder returns the highest number, if the slots hold all that came just before it.
func readInOrder(hosts []disk) (uint64, error) {
	numbers, block := make([]uint64, slots), make([]byte, blockSize)
	for slot := range numbers {
		if err := hosts[slot%2].Read(int64(slot/2)*mib, block); err != nil {
			return 0, err
		}
		numbers[slot] = binary.LittleEndian.Uint64(block)
	}
	if slices.Max(numbers)-slices.Min(numbers) != slots-1 {
		return 0, fmt.Errorf("the slots hold %v, which were never there at one instant", numbers)
	}
	return slices.Max(numbers), nil
}

// testOrderedWrites has the two volumes served by different nodes, and kills the third during one snapshot.
func (c *cluster) testOrderedWrites(t *testing.T) {
	names, groups := []string{"data", "wal"}, csi.NewGroupControllerClient(c.csi(t))
	hosts := []disk{c.volume(t, names[0], "32Mi").connect(t, 1), c.volume(t, names[1], "32Mi").connect(t, 2)}
	var last atomic.Uint64
	var writer errgroup.Group
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	writer.Go(func() error { return writeInOrder(ctx, hosts, &last) })

	for round := range 4 {
		goal := last.Load() + slots
		eventually(t, func() error {
			if last.Load() < goal {
				return errors.New("the writer has stopped")
			}
			return nil
		})
		var killer errgroup.Group
		if round == 2 {
			engine := c.pid(t, "node-3/engine")
			delay := time.Duration(newRandom().IntN(40)) * time.Millisecond
			killer.Go(func() error { time.Sleep(delay); return syscall.Kill(engine, syscall.SIGKILL) })
		}
		before, began := last.Load(), time.Now()
		created, err := groups.CreateVolumeGroupSnapshot(t.Context(), &csi.CreateVolumeGroupSnapshotRequest{Name: fmt.Sprint("group-", round), SourceVolumeIds: names})
		after, took := last.Load(), time.Since(began)
		must(t, errors.Join(err, killer.Wait()))

		restored := make([]disk, 2)
		for _, snapshot := range created.GetGroupSnapshot().GetSnapshots() {
			i := slices.Index(names, snapshot.GetSourceVolumeId())
			restored[i] = c.volume(t, "restored-"+names[i], "32Mi", "from="+snapshot.GetSnapshotId()).connect(t, 1+round%2)
		}
		number, err := readInOrder(restored)
		must(t, err)
		t.Logf("group %d took %.2f s, and ends with write %d of those from %d to %d", round, took.Seconds(), number, before, after)
		if number < before || number > after+1 {
			t.Fatal("that is not an instant of the call")
		}
		closeAll(restored)
		c.do(t, "delete", "restored-data")
		c.do(t, "delete", "restored-wal")
		_, err = groups.DeleteVolumeGroupSnapshot(t.Context(), &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: created.GetGroupSnapshot().GetGroupSnapshotId()})
		must(t, err)
	}
	stop()
	must(t, writer.Wait())
	c.each(t, "start", 3)
	wantEqual(t, "what is mapped with the snapshots gone", c.usage(t).LogicalBytes, slots*blockSize)
}
