package local_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

var withCards = []string{leastMemory, "ORLOP_TEST_ENGINE_FLAGS=--cards", "ORLOP_TEST_AGENT_FLAGS=--cards"}

// giveCard restarts node 1 with DPDK's software device as its card. No other node has one.
func (c *cluster) giveCard(t *testing.T, kind string) {
	t.Helper()
	c.each(t, "kill", 1)
	c.env = append(c.env, "ORLOP_TEST_CARD="+kind)
	c.each(t, "start", 1)
	c.env = c.env[:len(c.env)-1]
	c.awaitHealthy(t)
}

func (c *cluster) awaitCard(t *testing.T, health string, holds func(v1alpha1.AcceleratorStatus) bool) {
	t.Helper()
	var list v1alpha1.AcceleratorList
	eventually(t, func() error {
		must(t, c.api(t).List(t.Context(), &list, client.MatchingFields{"status.node": "node-1"}))
		return unless(len(list.Items) == 1 && holds(list.Items[0].Status) &&
			meta.FindStatusCondition(list.Items[0].Status.Conditions, v1alpha1.ConditionHealthy).Reason == health, "the accelerators are %+v", list.Items)
	})
	status := list.Items[0].Status
	t.Logf("%s: %d blocks in %d bytes, and %d errors", health, status.Blocks, status.CompressedBytes, status.Errors)
}

func TestAccelerator(t *testing.T) {
	c := newCluster(t, memoryDir(t), withCards...).up(t, smallDrives...)
	c.patchSpec(t, `{"accelerator": "required"}`)
	c.giveCard(t, "sound")
	v, text := c.anyPathVolume(t, "dense", "32Mi", "compression=dense"), logLines(8*mib)
	must(t, write(v.connect(t, 1), 0, text))
	must(t, write(c.volume(t, "fast", "32Mi").connect(t, 1), 0, text))
	c.awaitCard(t, "Sound", func(s v1alpha1.AcceleratorStatus) bool {
		return s.Blocks == 8*mib/blockSize && s.CompressedBytes < 4*mib
	})
	c.awaitConfigured(t, v1alpha1.ReasonNoCard, `"node-2" has no compression card`, `"node-3"`)
	c.usage(t)
	must(t, expect(0, text, v.connect(t, 2)))
	c.patchSpec(t, `{"accelerator": "preferred"}`)
	c.awaitConfigured(t, "Configured")

	c.giveCard(t, "faulty")
	host, m := v.connect(t, 1), newModel(32*mib)
	must(t, m.fill(host))
	c.awaitCard(t, "CardErrors", func(s v1alpha1.AcceleratorStatus) bool { return s.Blocks+s.Errors == 32*mib/blockSize })
	c.awaitConfigured(t, "CardErrors", "node-1")
	l := m.startLoad(t, everyday, host)
	c.awaitConfigured(t, "CardFailed", "node-1", "in a row")
	must(t, l.await(8*mib))
	must(t, l.stop())
	must(t, m.verify(host, v.connect(t, 3)))
}

func TestPolling(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory, "ORLOP_TEST_ENGINE_FLAGS=--polling --rdma --vfio").up(t, append([]string{"--nodes", "1"}, smallDrives...)...)
	host, data := c.volume(t, "data", "32Mi").connect(t, 1), randomBytes(1, 8*mib)
	must(t, write(host, 0, data))
	must(t, expect(0, data, host))
	host.Close()
	wantEqual(t, "the idle engine's state", c.state(t, "node-1/engine"), "R")
	wantEqual(t, "RDMA on a node without it", c.endpoint(t, 1).Storage[0].RDMA, false)
}
