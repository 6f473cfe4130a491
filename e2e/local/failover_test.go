package local_test

import (
	"syscall"
	"testing"
	"time"

	"orlop.io/orlop/e2e/nvmehost"
)

// outage takes a node's engine away, and returns what brings it back.
type outage func(t *testing.T, node int) (restore func())

func (c *cluster) killEngine(t *testing.T, node int) func() {
	c.signal(t, nodeName(node)+"/engine", syscall.SIGKILL)
	return func() { c.each(t, "start", node) }
}

func (c *cluster) freezeEngine(t *testing.T, node int) func() {
	return c.freeze(t, nodeName(node)+"/engine")
}

func (c *cluster) stopEngine(t *testing.T, node int) func() {
	began := time.Now()
	c.signal(t, nodeName(node)+"/engine", syscall.SIGTERM)
	c.awaitState(t, nodeName(node)+"/engine", "Z")
	if took := time.Since(began); took > 6*time.Second {
		t.Errorf("node %d's engine ended %v after SIGTERM", node, took)
	}
	return func() {
		c.each(t, "kill", node) // This waits for its last thread.
		c.each(t, "start", node)
	}
}

func TestFailover(t *testing.T) {
	c := newCluster(t, memoryDir(t)).up(t, smallDrives...)
	inTurn(t, []subtest{
		{"Killed", c.pausesUnder(3*time.Second, c.killEngine, 1, 3, 2)},
		{"Frozen", c.pausesUnder(6*time.Second, c.freezeEngine, 1, 3)},
		{"Stopped", c.pausesUnder(time.Second, c.stopEngine, 1, 3)},
		{"LateWrite", c.testLateWrite},
		{"ForcedDetach", c.testForcedDetach},
	})
}

// TestTwoNodes reads each node's copy alone, and the second time that is one which was resynced.
func TestTwoNodes(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "2"}, smallDrives...)...)
	inTurn(t, []subtest{
		{"Killed", c.pausesUnder(3*time.Second, c.killEngine, 1, 2)},
		{"Frozen", c.pausesUnder(6*time.Second, c.freezeEngine, 2)},
	})
}

// pausesUnder takes each victim away in turn. Node 1 has the token each time, so it is the case
// in which the host loses its path too.
func (c *cluster) pausesUnder(limit time.Duration, away outage, victims ...int) func(*testing.T) {
	return func(t *testing.T) {
		v, m := c.volume(t, "failover", "32Mi"), newModel(32*mib)
		for _, victim := range victims {
			host := v.multipath(t, c.nodes()...)
			wantEqual(t, "the node with the token", awaitHolder(t, host), 1)

			var restore func()
			leaving := m.pauseDuring(t, host, func() {
				restore = away(t, victim)
				c.awaitEvicted(t, victim)
			})
			var healing time.Duration
			returning := m.pauseDuring(t, host, func() {
				began := time.Now()
				restore()
				c.awaitHealthy(t)
				healing = time.Since(began)
				awaitHolder(t, host)
			})
			t.Logf("node %d: the longest pause was %.2f s as it left and %.2f s as it returned; Healthy after %.1f s",
				victim, leaving.Seconds(), returning.Seconds(), healing.Seconds())
			if max(leaving, returning) >= limit {
				t.Errorf("that is not under %v", limit)
			}
			host.Close()
		}
		v.onEachPath(t, func(host disk) error { return m.verify(host) })
		c.do(t, "delete", "failover")
	}
}

// pauseDuring returns the longest pause of a load around a change, and then reads every block.
func (m *model) pauseDuring(t *testing.T, host *nvmehost.Multipath, change func()) time.Duration {
	t.Helper()
	l := m.startLoad(t, everyday, host)
	must(t, l.await(4*mib))
	change()
	must(t, l.await(16*mib))
	must(t, l.stop())
	must(t, m.verify(host))
	return l.longestPause()
}
