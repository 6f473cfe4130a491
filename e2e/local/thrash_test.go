package local_test

import (
	"flag"
	"syscall"
	"testing"
	"time"
)

var thrash = flag.Duration("thrash", 15*time.Second, "how long TestThrash goes on")

const faultEvery = 5 * time.Second

// TestThrash ends each fault before the next, but does not wait for the cluster to heal from it.
func TestThrash(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory, "ORLOP_TEST_DRIVES=forgetful").up(t, smallDrives...)
	// Registers are read on all paths at once, which tries leases. The bulk load tries tokens and resync.
	shared, bulk := c.anyPathVolume(t, "registers", "16Mi"), c.volume(t, "bulk", "64Mi")
	r := startRegisters(t, shared.multipath(t, 1), shared.multipath(t, 2), shared.multipath(t, 3))
	host, m := bulk.multipath(t, 1, 2, 3), newModel(64*mib)
	l := m.startLoad(t, everyday, host)

	faults, random := c.faults(), newRandom()
	var rounds, checked int
	for began := time.Now(); time.Since(began) < *thrash; rounds++ {
		next := time.After(faultEvery)
		fault, node := faults[random.IntN(len(faults))], 1+random.IntN(3)
		lasts := time.Duration(random.IntN(4500)) * time.Millisecond
		t.Logf("%s: %s (%d) for %v", time.Now().UTC().Format("15:04:05.000"), fault.name, node, lasts)
		restore := fault.begin(t, node)
		time.Sleep(lasts)
		restore()
		must(t, l.await(mib))
		<-next
		count, err := r.check()
		must(t, err)
		checked += count
	}

	c.awaitHealthy(t)
	must(t, l.stop())
	must(t, r.stop())
	host.Close()
	must(t, m.verify(c.anyPathVolume(t, "bulk", "64Mi").connectAll(t)...))
	must(t, c.damage())
	t.Logf("%d faults; %d commands on registers are linearizable; %d bulk commands, whose longest pause was %.1f s",
		rounds, checked, l.commands.Load(), l.longestPause().Seconds())
	if checked == 0 {
		t.Error("the history is empty")
	}
}

type fault struct {
	name  string
	begin outage
}

func (c *cluster) faults() []fault {
	killNodes := func(t *testing.T, nodes []int) func() {
		c.each(t, "kill", nodes...)
		return func() { c.each(t, "start", nodes...) }
	}
	return []fault{
		{"kill an engine", c.killEngine},
		{"freeze an engine", c.freezeEngine},
		{"stop an engine", c.stopEngine},
		{"kill all nodes but one", func(t *testing.T, node int) func() { return killNodes(t, c.nodes(node)) }},
		{"kill all nodes", func(t *testing.T, _ int) func() { return killNodes(t, c.nodes()) }},
		{"kill an agent, and the next node's engine", func(t *testing.T, node int) func() {
			c.signal(t, nodeName(node)+"/agent", syscall.SIGKILL)
			c.signal(t, nodeName(node%3+1)+"/engine", syscall.SIGKILL)
			return func() { c.each(t, "start", node, node%3+1) }
		}},
		{"freeze the API server, and kill an engine", func(t *testing.T, node int) func() {
			thaw, restart := c.freeze(t, "control/kube-apiserver"), c.killEngine(t, node)
			return func() {
				thaw()
				restart()
			}
		}},
	}
}
