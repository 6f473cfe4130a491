package local_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func takeSnapshot(t *testing.T, controller csi.ControllerClient, volume, name string) {
	t.Helper()
	_, err := controller.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: volume})
	must(t, err)
}

func createRequest(name string, size int64) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: size}, VolumeCapabilities: []*csi.VolumeCapability{{
		AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}}}
}

func makeClone(t *testing.T, controller csi.ControllerClient, volume, name string, size int64) {
	t.Helper()
	request := createRequest(name, size)
	request.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: volume}}}
	_, err := controller.CreateVolume(t.Context(), request)
	must(t, err)
}

// fillDistinct writes blocks that all differ, and compress to almost nothing.
func fillDistinct(host disk, size int64) error {
	return inParallel(int(size/pieceSize), 16, func(i int) error {
		piece := make([]byte, pieceSize)
		for at := 0; at < pieceSize; at += blockSize {
			binary.LittleEndian.PutUint64(piece[at:], uint64(size)+uint64(i*pieceSize+at))
		}
		return host.Write(int64(i)*pieceSize, piece)
	})
}

func (c *cluster) driveWrites(t *testing.T) (written []uint64) {
	t.Helper()
	for _, node := range c.nodes() {
		io, err := c.engineProcess(t, node).IO()
		must(t, err)
		written = append(written, io.WriteBytes)
	}
	return written
}

func TestScaleCostOfACut(t *testing.T) {
	c := newCluster(t, t.TempDir()).up(t)
	controller, usual := csi.NewControllerClient(c.csi(t)), map[string]time.Duration{}
	for _, size := range []int64{2 * gib, 20 * gib} {
		name := fmt.Sprint("full-", size/gib)
		host := c.volume(t, name, fmt.Sprint(size)).connect(t, 1)
		must(t, fillDistinct(host, size))
		for kind, cut := range map[string]func(string){
			"snapshot": func(suffix string) { takeSnapshot(t, controller, name, name+"-snapshot-"+suffix) },
			"clone":    func(suffix string) { makeClone(t, controller, name, name+"-clone-"+suffix, size) },
		} {
			c.usage(t)
			eventually(t, func() error {
				before := c.driveWrites(t)
				time.Sleep(2 * time.Second)
				if !slices.Equal(before, c.driveWrites(t)) {
					return fmt.Errorf("the drives of %s are still written", name)
				}
				return nil
			})
			var times []time.Duration
			var most uint64
			for i := range 5 {
				before, began := c.driveWrites(t), time.Now()
				cut(fmt.Sprint(i))
				times = append(times, time.Since(began))
				time.Sleep(1500 * time.Millisecond)
				for node, after := range c.driveWrites(t) {
					most = max(most, after-before[node])
				}
			}
			l := newModel(64*mib).startLoad(t, mix{maxBlocks: 1}, host)
			must(t, l.await(4*mib))
			l.slowest.Store(0)
			began := time.Now()
			cut("busy")
			busy, pause := time.Since(began), l.longestPause()
			must(t, l.stop())

			t.Logf("a %s of %d GiB: %v (at most %v), and %d KiB on a node's drives; under 48 writes, %v and a pause of %v",
				kind, size/gib, median(times), slices.Max(times), most/kib, busy, pause)
			if small, known := usual[kind]; known && median(times) >= 2*small {
				t.Error("that is twice as long as for the small volume")
			}
			if usual[kind] = median(times); max(slices.Max(times), busy) >= time.Second || most == 0 || most >= mib || pause >= 100*time.Millisecond {
				t.Error("the limits are 1 s, 1 MiB and 100 ms")
			}
		}
	}
}

func TestScaleThousandSnapshots(t *testing.T) {
	const count = 1000
	c := newCluster(t, memoryDir(t)).up(t, smallDrives...)
	controller, host := csi.NewControllerClient(c.csi(t)), c.volume(t, "busy", "4Mi").connect(t, 1)
	// Every snapshot has a version of the first block, and the last that it wrote of the second stripe's.
	content := func(i int) []byte {
		return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(i+1)), make([]byte, blockSize-8))
	}
	began := time.Now()
	for i := range count {
		must(t, host.Write(0, content(i)))
		must(t, host.Write(mib+int64(i%256)*blockSize, content(i)))
		takeSnapshot(t, controller, "busy", fmt.Sprint("snapshot-", i))
	}
	t.Logf("%d snapshots took %v", count, time.Since(began))
	check := func(i int) {
		restored := c.volume(t, "restored", "4Mi", fmt.Sprint("from=snapshot-", i)).connect(t, 1+i%3)
		must(t, expect(0, content(i), restored))
		for back := range min(i+1, 256) {
			must(t, expect(mib+int64((i-back)%256)*blockSize, content(i-back), restored))
		}
		restored.Close()
		c.do(t, "delete", "restored")
	}
	// It has to fetch a block's thousand versions, and answers a third of the checks.
	c.wipeAndHeal(t, 2)
	host.Close()
	c.do(t, "delete", "busy")

	order := newRandom().Perm(count)
	began = time.Now()
	for batch := range slices.Chunk(order, 50) {
		check(batch[0])
		must(t, inParallel(len(batch), 10, func(i int) error {
			_, err := controller.DeleteSnapshot(t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: fmt.Sprint("snapshot-", batch[i])})
			return err
		}))
	}
	t.Logf("deleting them in a random order took %v", time.Since(began))
	wantEqual(t, "the space with nothing left", c.usage(t), usage{})
}

// readRate is of random 4 KiB reads.
func readRate(t *testing.T, host disk, size int64, depth int) float64 {
	t.Helper()
	const period = 2 * time.Second
	var count atomic.Int64
	began := time.Now()
	must(t, inParallel(depth, depth, func(int) error {
		for random, block := newRandom(), make([]byte, blockSize); time.Since(began) < period; count.Add(1) {
			if err := host.Read(random.Int64N(size/blockSize)*blockSize, block); err != nil {
				return err
			}
		}
		return nil
	}))
	return float64(count.Load()) / period.Seconds()
}

func TestScaleChainOfClones(t *testing.T) {
	const size, links = 512 * mib, 100
	c := newCluster(t, memoryDir(t)).up(t, "--cache", "256Mi", "--capacity", "1Gi")
	plain, m := c.volume(t, "plain", fmt.Sprint(size)).connect(t, 1), newModel(size)
	must(t, newModel(size).fill(plain))
	host := c.volume(t, "link-0", fmt.Sprint(size)).connect(t, 1)
	must(t, m.fill(host))
	for i := 1; i <= links; i++ {
		host.Close()
		host = c.volume(t, fmt.Sprint("link-", i), fmt.Sprint(size), fmt.Sprint("from=link-", i-1)).connect(t, 1)
		l := m.startLoad(t, mix{maxBlocks: 1}, host)
		must(t, l.await(2*mib))
		must(t, l.stop())
	}
	c.usage(t)
	var rates [2]float64
	for range 6 {
		rates[0] += readRate(t, plain, size, 48) / 6
		rates[1] += readRate(t, host, size, 48) / 6
	}
	t.Logf("%.0f IOPS from a plain volume and %.0f from the end of %d clones: %.0f%%", rates[0], rates[1], links, 100*rates[1]/rates[0])
	if rates[1] < 0.9*rates[0] {
		t.Error("that is under 90%")
	}
	for _, i := range newRandom().Perm(links) {
		c.do(t, "delete", fmt.Sprint("link-", i))
	}
	must(t, m.verify(host))
	wantEqual(t, "what is mapped with only the last clone left", c.usage(t).LogicalBytes, 2*size)
}

// TestScaleReadCache has capacity drives that take 5 ms, and twice as much data as the engine has memory.
func TestScaleReadCache(t *testing.T) {
	const size = 512 * mib
	rates := map[string]float64{}
	for _, drives := range []string{"slow", "rotating"} {
		c := newCluster(t, memoryDir(t), leastMemory, "ORLOP_TEST_DRIVES="+drives).up(t, "--nodes", "1", "--cache", "1Gi", "--capacity", "1Gi")
		host, data := c.volume(t, "data", fmt.Sprint(size)).connect(t, 1), randomBytes(1, size)
		must(t, write(host, 0, data))
		c.usage(t)
		must(t, expect(0, data, host))
		rates[drives] = readRate(t, host, size, 8)
		c.do(t, "down")
	}
	t.Logf("%.0f IOPS without a read cache and %.0f with one, at depth 8: %.1f times", rates["slow"], rates["rotating"], rates["rotating"]/rates["slow"])
	if rates["rotating"] < 10*rates["slow"] {
		t.Error("that is under ten times")
	}
}
