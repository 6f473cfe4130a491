package local_test

import (
	"os"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
)

const maxTimeToServe = 30 * time.Second

// healUnderLoad harms a node's drives, and returns the share of a volume that the node then fetches.
func (c *cluster) healUnderLoad(t *testing.T, node int, reason string, harm func()) (share float64) {
	t.Helper()
	const size = 64 * mib
	quiet, data := c.anyPathVolume(t, "quiet", "64Mi"), randomBytes(7, size)
	must(t, write(quiet.connect(t, node%3+1), 0, data))
	c.usage(t)
	busy, m := c.anyPathVolume(t, "busy", "1Mi"), newModel(mib)
	l := m.startLoad(t, everyday, busy.connect(t, node%3+1))

	harm()
	began := time.Now()
	eventually(t, func() error { return mentions(c.warnings(t, reason)[nodeName(node)], "fetches") })
	t.Log(c.warnings(t, reason)[nodeName(node)])
	eventually(t, func() error {
		host, err := nvmehost.Connect(quiet.options(node))
		if err == nil {
			defer host.Close()
			err = expect(0, data[:8*mib], host)
		}
		return err
	})
	served := time.Since(began)
	c.awaitHealthy(t)
	must(t, l.stop())
	share = float64(c.fetched(t, node)) / size
	t.Logf("it served a host after %.1f s, was Healthy after %.1f s, and fetched %.2f times the volume", served.Seconds(), time.Since(began).Seconds(), share)
	if served > maxTimeToServe {
		t.Fatalf("it should serve within %v", maxTimeToServe)
	}
	c.alone(t, node, func() {
		must(t, expect(0, data, quiet.connect(t, node)))
		must(t, m.verify(busy.connect(t, node)))
	})
	c.do(t, "delete", "quiet")
	c.do(t, "delete", "busy")
	return share
}

func (c *cluster) testLostCapacityDrive(t *testing.T) {
	const node = 1
	before := c.mustStatus(t, node)
	share := c.healUnderLoad(t, node, "DriveGivenUp", func() {
		c.each(t, "kill", node)
		must(t, os.Remove(c.path(nodeName(node), driveFiles[1])))
		c.each(t, "start", node)
	})
	if share < 0.4 || share > 0.6 {
		t.Fatalf("one of two drives cost %.2f of the data", share)
	}
	after := c.mustStatus(t, node)
	wantEqual(t, "its store", after.GetStore(), before.GetStore())
	wantEqual(t, "its capacity with a new file", after.GetPool().GetCapacityBytes(), before.GetPool().GetCapacityBytes())
}

func (c *cluster) testStoreThatWillNotOpen(t *testing.T) {
	const node = 3
	c.healUnderLoad(t, node, "StoreGivenUp", func() {
		c.each(t, "kill", node)
		for _, name := range driveFiles[1:] {
			c.overwrite(t, node, name, mib, 256*mib)
		}
		c.each(t, "start", node)
	})
}

func (c *cluster) testDriveThatFailsWrites(t *testing.T) {
	const node = 2
	before, pid := c.mustStatus(t, node), c.pid(t, nodeName(node)+"/engine")
	c.healUnderLoad(t, node, "DriveGivenUp", func() { must(t, os.Chmod(c.path(nodeName(node), driveFiles[2]), 0o400)) })
	after := c.mustStatus(t, node)
	wantEqual(t, "its store", after.GetStore(), before.GetStore())
	wantEqual(t, "its capacity", after.GetPool().GetCapacityBytes(), before.GetPool().GetCapacityBytes()/2)
	wantEqual(t, "its engine's pid", c.pid(t, nodeName(node)+"/engine"), pid)
	t.Log(awaitCondition(t, c.api(t), v1alpha1.ConditionConfigured, metav1.ConditionFalse, "was given up"))
}
