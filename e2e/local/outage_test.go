package local_test

import (
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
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
		closeAll(c.anyPathVolume(t, "after", "1Mi").connectAll(t))
		c.do(t, "delete", "after")
	})
}

func (c *cluster) testControlPlaneStopped(t *testing.T) {
	token := c.volume(t, "token", "1Mi")
	c.underLoad(t, func(v target, l *load) {
		for _, process := range []string{"control/kube-apiserver", "control/operator", "control/csi"} {
			defer c.freeze(t, process)()
		}
		token.onEachPath(t, func(host disk) error { return host.Write(0, randomBytes(1, blockSize)) })
		for began := time.Now(); time.Since(began) < 5*time.Second; {
			must(t, l.await(mib))
		}
		closeAll(v.connectAll(t))
	})
	c.do(t, "delete", "token")
}

func (c *cluster) testWithoutANode(t *testing.T) {
	v := c.anyPathVolume(t, "kept", "32Mi")
	host, m := v.connect(t, 1), newModel(32*mib)
	must(t, m.fill(host))
	must(t, write(c.volume(t, "doomed", "8Mi").connect(t, 3), 0, randomBytes(1, 8*mib)))
	c.each(t, "kill", 3)

	must(t, m.verify(host))
	must(t, m.fill(host))
	missed := c.volume(t, "missed", "1Mi")
	c.do(t, "delete", "doomed")
	without := c.usage(t)
	wantEqual(t, "mapped without a node", without.LogicalBytes, 32*mib)
	wantEqual(t, "copies without a node", without.StoredBytes/(32*mib), 2)
	t.Log(awaitCondition(t, c.api(t), v1alpha1.ConditionHealthy, metav1.ConditionFalse, "node-3"))
	awaitCondition(t, c.api(t), v1alpha1.ConditionReady, metav1.ConditionTrue)

	c.each(t, "start", 3)
	must(t, expect(0, make([]byte, mib), missed.connect(t, 3)))
	must(t, m.verify(v.connect(t, 3)))
	wantEqual(t, "usage once it is back", c.usage(t), usage{32 * mib, without.StoredBytes / 2 * 3})
	c.awaitHealthy(t)
	must(t, m.verify(v.connectAll(t)...))
	c.do(t, "delete", "kept")
	c.do(t, "delete", "missed")
}

// testEvictionNeedsTheAPI shows that nothing is acknowledged without a copy that the map still names.
func (c *cluster) testEvictionNeedsTheAPI(t *testing.T) {
	v := c.volume(t, "wait", "32Mi")
	host, data := v.connect(t, 1), randomBytes(1, blockSize)
	must(t, host.Write(0, data))
	thaw := c.freeze(t, "control/kube-apiserver")
	c.each(t, "kill", 3)
	done := writeStripes(host, data)
	wantNone(t, done, 3*time.Second)

	thaw()
	for range cap(done) {
		must(t, <-done)
	}
	host.Close()
	c.each(t, "start", 3)
	c.awaitHealthy(t)
	v.onEachPath(t, func(host disk) error { return expectStripes(host, data) })
	c.do(t, "delete", "wait")
}

// testEachNodeAlone shows that every node holds a whole copy, in its store and in its write log, and
// that one copy takes no writes.
func (c *cluster) testEachNodeAlone(t *testing.T) {
	v, other := c.anyPathVolume(t, "alone", "32Mi"), c.anyPathVolume(t, "waiting", "32Mi")
	m := newModel(32 * mib)
	for node := 1; node <= 3; node++ {
		hosts := v.connectAll(t)
		must(t, m.fill(hosts[node%3]))
		c.usage(t)
		l := m.startLoad(t, everyday, hosts...)
		must(t, l.await(8*mib))
		must(t, l.stop())
		// At once, so that the node has not heard of the last commits.
		for _, other := range c.nodes(node) {
			c.signal(t, nodeName(other)+"/engine", syscall.SIGKILL)
		}

		var done chan error
		data := randomBytes(byte(node), blockSize)
		c.alone(t, node, func() {
			done = writeStripes(other.connect(t, node), data)
			must(t, m.verify(hosts[node-1]))
			wantNone(t, done, 200*time.Millisecond)
		})
		for range cap(done) {
			must(t, <-done)
		}
		must(t, expectStripes(other.connect(t, node%3+1), data))
	}
	c.do(t, "delete", "alone")
	c.do(t, "delete", "waiting")
}
