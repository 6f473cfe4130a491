package local_test

import (
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

func (c *cluster) engineProcess(t *testing.T, node int) procfs.Proc {
	t.Helper()
	process, err := procfs.NewProc(c.pid(t, nodeName(node)+"/engine"))
	must(t, err)
	return process
}

// checkPeakMemory covers each engine's whole life so far.
func (c *cluster) checkPeakMemory(t *testing.T, limit uint64, nodes ...int) {
	t.Helper()
	for _, node := range nodes {
		status, err := c.engineProcess(t, node).NewStatus()
		must(t, err)
		t.Logf("node %d's engine has had at most %d of %d MiB resident", node, status.VmHWM/mib, limit/mib)
		if status.VmHWM == 0 || status.VmHWM >= limit {
			t.Errorf("node %d's engine reached %d bytes", node, status.VmHWM)
		}
	}
}

// testIdle follows real work, since what polls for ever often starts at its first use.
func (c *cluster) testIdle(t *testing.T) {
	hosts := c.anyPathVolume(t, "idle", "16Mi").connectAll(t)
	m := newModel(16 * mib)
	must(t, m.fill(hosts[0]))
	must(t, m.verify(hosts...))
	time.Sleep(2 * time.Second)

	cpuSeconds := func() (seconds [3]float64) {
		for i := range seconds {
			stat, err := c.engineProcess(t, i+1).Stat()
			must(t, err)
			seconds[i] = stat.CPUTime()
		}
		return seconds
	}
	const window = 8 * time.Second
	before := cpuSeconds()
	time.Sleep(window)
	for i, after := range cpuSeconds() {
		percent := 100 * (after - before[i]) / window.Seconds()
		t.Logf("node %d's idle engine takes %.1f%% of a core", i+1, percent)
		if percent >= 3 {
			t.Errorf("node %d's idle engine is over 3%%", i+1)
		}
	}
	c.checkPeakMemory(t, gib, 1, 2, 3)
	must(t, m.verify(hosts...))
	c.do(t, "delete", "idle")
}
