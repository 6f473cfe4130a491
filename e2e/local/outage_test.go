package local_test

import (
	"slices"
	"syscall"
	"testing"
	"time"
)

func (c *cluster) testAgentRestart(t *testing.T) {
	c.underLoad(t, func(_ target, l *load) {
		for node := 1; node <= 3; node++ {
			engine := c.pid(t, nodeName(node)+"/engine")
			c.signal(t, nodeName(node)+"/agent", syscall.SIGKILL)
			must(t, l.await(4*mib))
			c.each(t, "start", node)
			wantEqual(t, "the engine's pid", c.pid(t, nodeName(node)+"/engine"), engine)
		}
		// The new agents work: each must act before a volume can be served and deleted.
		closeAll(c.volume(t, "after", "1Mi").connectAll(t))
		c.do(t, "delete", "after")
	})
}

func (c *cluster) testControlPlaneStopped(t *testing.T) {
	c.underLoad(t, func(v target, l *load) {
		for _, process := range []string{"control/kube-apiserver", "control/operator", "control/csi"} {
			c.signal(t, process, syscall.SIGSTOP)
			defer c.signal(t, process, syscall.SIGCONT)
		}
		for began := time.Now(); time.Since(began) < 5*time.Second; {
			must(t, l.await(mib))
		}
		closeAll(v.connectAll(t))
	})
}

func (c *cluster) testWritesWaitForANode(t *testing.T) {
	v := c.volume(t, "wait", "64Mi")
	host := v.connect(t, 1)
	old, fresh := randomBytes(1, 32*mib), randomBytes(2, pieceSize)
	must(t, write(host, 0, old))
	c.each(t, "kill", 3)
	missed := c.volume(t, "missed", "1Mi")

	// Enough stripes that each node leads some.
	const writes = 24
	done := make(chan error, writes)
	for i := range int64(writes) {
		go func() { done <- host.Write((32+i)*mib, fresh) }()
	}
	must(t, expect(0, old, host))
	select {
	case err := <-done:
		t.Fatalf("a write ended with %v while a copy's node was down", err)
	case <-time.After(2 * time.Second):
	}

	began := time.Now()
	c.each(t, "start", 3)
	missed.connect(t, 3).Close()
	for range writes {
		must(t, <-done)
	}
	t.Logf("the writes finished %.1f s after start", time.Since(began).Seconds())
	hosts := v.connectAll(t)
	for i := range int64(writes) {
		must(t, expect((32+i)*mib, fresh, hosts...))
	}
	c.do(t, "delete", "wait")
	c.do(t, "delete", "missed")
}

// testEachNodeAlone shows that every node holds a whole copy, in its store and in its write log.
func (c *cluster) testEachNodeAlone(t *testing.T) {
	v := c.volume(t, "alone", "32Mi")
	m := newModel(32 * mib)
	for node := 1; node <= 3; node++ {
		hosts := v.connectAll(t)
		must(t, m.fill(hosts[node%3]))
		c.usage(t)
		l := m.startLoad(t, everyday, hosts...)
		must(t, l.await(8*mib))
		must(t, l.stop())
		// A copy answers for a block by itself only once it knows that the last write was committed.
		must(t, m.verify(hosts[node-1]))
		time.Sleep(500 * time.Millisecond)

		others := slices.Delete([]int{1, 2, 3}, node-1, node)
		c.each(t, "kill", others...)
		must(t, m.verify(v.connect(t, node)))
		c.each(t, "start", others...)
	}
	c.do(t, "delete", "alone")
}
