package local_test

import (
	"fmt"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// TestCoresChange has drives on disk, where requests end after they are submitted.
func TestCoresChange(t *testing.T) {
	c := newCluster(t, t.TempDir(), leastMemory).up(t, smallDrives...)
	v := c.anyPathVolume(t, "data", "128Mi")
	m := newModel(128 * mib)
	for _, cores := range []int{2, 1, 2} {
		c.env = []string{fmt.Sprint("ORLOP_TEST_CORES=", cores)}
		c.each(t, "kill", 1)
		c.each(t, "start", 1)
		c.awaitHealthy(t)
		hosts := v.connectAll(t)
		l := m.startLoad(t, everyday, hosts...)
		must(t, l.await(48*mib))
		must(t, l.stop())
		// So that reads come from the drives.
		c.usage(t)
		must(t, m.verify(hosts...))
		closeAll(hosts)
		c.checkCores(t, cores)
	}
	c.checkPeakMemory(t, 256*mib, 1)
}

// checkCores wants that many threads of the first engine to have worked, each on CPUs of its own.
func (c *cluster) checkCores(t *testing.T, cores int) {
	t.Helper()
	threads, err := procfs.AllThreads(c.pid(t, "node-1/engine"))
	must(t, err)
	var all unix.CPUSet
	var busy, cpus int
	for _, thread := range threads {
		// A thread that answers the agent may have ended.
		stat, err := thread.Stat()
		if err != nil || stat.Comm != "reactor_0" && stat.Comm != "worker" || stat.CPUTime() < 0.03 {
			continue
		}
		var own unix.CPUSet
		must(t, unix.SchedGetaffinity(thread.PID, &own))
		for i := range own {
			all[i] |= own[i]
		}
		busy, cpus = busy+1, cpus+own.Count()
	}
	wantEqual(t, "threads that served I/O", busy, cores)
	wantEqual(t, "their CPUs", all.Count(), cpus)
}
