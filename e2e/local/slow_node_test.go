package local_test

import (
	"context"
	"sync"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// stutter stops these nodes' engines for 150 ms in every 200.
func (c *cluster) stutter(t *testing.T, nodes ...int) (end func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, node := range nodes {
		pid := c.pid(t, nodeName(node)+"/engine")
		running.Go(func() {
			for ctx.Err() == nil && syscall.Kill(pid, syscall.SIGSTOP) == nil {
				time.Sleep(150 * time.Millisecond)
				_ = syscall.Kill(pid, syscall.SIGCONT)
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	end = func() { cancel(); running.Wait() }
	t.Cleanup(end)
	return end
}

func TestFaultSlowNode(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	v, m := c.volume(t, "slow", "32Mi"), newModel(32*mib)
	host := v.multipath(t, c.nodes()...)
	holder := awaitHolder(t, host)
	l := m.startLoad(t, everyday, host)
	must(t, l.await(4*mib))

	version := c.shardMap(t).Version
	end := c.stutter(t, c.nodes()...)
	time.Sleep(15 * time.Second)
	end()
	wantEqual(t, "the map's version after all nodes were slow", c.shardMap(t).Version, version)
	for _, node := range c.nodes() {
		wantEqual(t, "one of them is named", c.mustStatus(t, node).GetSlow(), false)
	}

	end = c.stutter(t, holder)
	c.awaitEvicted(t, holder)
	t.Log(awaitCondition(t, c.api(t), v1alpha1.ConditionHealthy, metav1.ConditionFalse, nodeName(holder), "is slow", "is evicted"))
	version = c.shardMap(t).Version
	must(t, l.await(16*mib))
	// Longer than it stays out once it runs well.
	time.Sleep(20 * time.Second)
	wantEqual(t, "the map's version while it is slow", c.shardMap(t).Version, version)

	end()
	must(t, l.stop())
	c.awaitHealthy(t)
	must(t, m.verify(host))
}
