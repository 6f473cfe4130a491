package local_test

import (
	"os"
	"syscall"
	"testing"
)

// exercise runs a load through every path, crashes every node, and reads everything back.
func (c *cluster) exercise(t *testing.T, copies int64, nodes ...int) {
	t.Helper()
	const size = 128 * mib
	v := c.anyPathVolume(t, "data", "128Mi")
	wantEqual(t, "paths", len(v.Paths), len(nodes))
	hosts := v.connectAll(t)
	m := newModel(size)
	must(t, m.fill(hosts[len(hosts)-1]))
	used := c.usage(t)
	wantEqual(t, "mapped", used.LogicalBytes, size)
	wantEqual(t, "copies stored", used.StoredBytes/size, copies)

	l := m.startLoad(t, everyday, hosts...)
	must(t, l.await(32*mib))
	must(t, l.stop())
	c.each(t, "kill", nodes...)
	c.each(t, "start", nodes...)
	c.awaitHealthy(t)
	must(t, m.verify(v.connectAll(t)...))
}

func TestOneNodeWithHugeFiles(t *testing.T) {
	c := newCluster(t, t.TempDir()).up(t, "--nodes", "1", "--cache", "16Ti", "--capacity", "16Ti")
	c.exercise(t, 1, 1)
	c.checkPeakMemory(t, gib, 1)
	for _, name := range driveFiles {
		info, err := os.Stat(c.path("node-1", name))
		must(t, err)
		// The largest file on ext4 is a block short.
		if allocated := info.Sys().(*syscall.Stat_t).Blocks * 512; info.Size() < 16*tib-mib || allocated > gib {
			t.Errorf("%s has %d bytes, %d of them allocated", name, info.Size(), allocated)
		}
	}
	status, err := c.status(1)
	must(t, err)
	if capacity := status.GetPool().GetCapacityBytes(); capacity < 31*tib {
		t.Errorf("the pool has %d bytes of 32Ti", capacity)
	}
}

func TestMoreNodesThanCopies(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "5"}, smallDrives...)...)
	c.exercise(t, 3, 1, 2, 3, 4, 5)
	c.usage(t)
	for node := 1; node <= 5; node++ {
		status, err := c.status(node)
		must(t, err)
		// A fair share is three fifths.
		if mapped := status.GetVolumes()[0].GetMappedBytes(); mapped < 50*mib || mapped > 100*mib {
			t.Errorf("node %d holds %d MiB of 128", node, mapped/mib)
		}
	}
}
