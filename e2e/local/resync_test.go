package local_test

import (
	"testing"
	"time"
)

// TestHealing shares one cluster, which ends with four nodes.
func TestHealing(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	inTurn(t, []subtest{
		{"OnePercentMissed", c.testOnePercentMissed},
		{"SectorsDuringResync", c.testSectorsDuringResync},
		{"RepairOnRead", c.testRepairOnRead},
		{"WipedNode", c.testWipedNode},
		{"OldImage", c.testOldImage},
		{"FourthNode", c.testFourthNode},
	})
}

// fetched is what resync has brought the nodes since their engines started.
func (c *cluster) fetched(t *testing.T, nodes ...int) (bytes int64) {
	t.Helper()
	for _, node := range nodes {
		for _, shards := range c.mustStatus(t, node).GetMaps() {
			bytes += int64(shards.GetFetchedBytes())
		}
	}
	return bytes
}

func (c *cluster) testOnePercentMissed(t *testing.T) {
	v, m := c.anyPathVolume(t, "missed", "128Mi"), newModel(128*mib)
	host := v.connect(t, 1)
	must(t, m.fill(host))
	c.each(t, "kill", 3)
	c.awaitEvicted(t, 3)

	random, buffer := newRandom(), make([]byte, blockSize)
	blocks := random.Perm(len(m.blocks))[:len(m.blocks)/100]
	for _, block := range blocks {
		must(t, m.store(host, block, buffer, func() stamp { return stamp(random.Uint64() &^ 1) }))
	}
	c.each(t, "start", 3)
	c.awaitHealthy(t)

	changed, fetched := int64(len(blocks))*blockSize, c.fetched(t, 3)
	t.Logf("it fetched %d bytes for %d that changed: %.2f times", fetched, changed, float64(fetched)/float64(changed))
	if fetched < changed || fetched >= 3*changed {
		t.Error("that is not from one to three times")
	}
	c.alone(t, 3, func() { must(t, m.verify(v.connect(t, 3))) })
	c.do(t, "delete", "missed")
}

func (c *cluster) testSectorsDuringResync(t *testing.T) {
	v, m := c.anyPathVolume(t, "sectors", "128Mi"), newModel(128*mib)
	hosts := []disk{v.connect(t, 1), v.connect(t, 3)}
	must(t, m.fill(hosts[0]))
	// Node 2 has every block in an old version, with which a sector must never be merged.
	c.each(t, "kill", 2)
	must(t, m.fill(hosts[0]))

	l := m.startLoad(t, mix{partialWrites: 100, singleSectors: true, maxBlocks: 1}, hosts...)
	c.each(t, "start", 2)
	var during int64
	var took time.Duration
	eventually(t, func() error {
		before, began := l.commands.Load(), time.Now()
		time.Sleep(50 * time.Millisecond)
		if maps := c.mustStatus(t, 2).GetMaps(); len(maps) > 0 && maps[0].GetResyncing() > 0 && maps[0].GetFetchedBytes() > 0 {
			during, took = during+l.commands.Load()-before, took+time.Since(began)
		}
		return c.healthy(t)
	})
	must(t, l.stop())
	t.Logf("at least %d writes of 512 bytes met the resync of %d MiB, in %.1f s of watching", during, c.fetched(t, 2)/mib, took.Seconds())
	if during == 0 {
		t.Error("none did")
	}
	c.alone(t, 2, func() { must(t, m.verify(v.connect(t, 2))) })
	c.do(t, "delete", "sectors")
}

func (c *cluster) testFourthNode(t *testing.T) {
	// A little of many stripes, so that chance spreads them evenly over the shards.
	const stripes, each, loadBytes = 4096, 32 * kib, 32 * mib
	data := randomBytes(1, stripes*each)
	onStripes := func(job func(offset int64, piece []byte) error) error {
		return inParallel(stripes, 16, func(i int) error { return job(int64(i)*mib, data[i*each:][:each]) })
	}
	host := c.volume(t, "spread", "4Gi").connect(t, 1)
	must(t, onStripes(host.Write))
	before := c.fetched(t, 1, 2, 3)

	c.underLoad(t, func(_ target, l *load) {
		must(t, l.await(4*loadBytes))
		began := time.Now()
		c.do(t, "add")
		c.awaitHealthy(t)
		t.Logf("Healthy after %.1f s; the longest pause was %.2f s", time.Since(began).Seconds(), l.longestPause().Seconds())
	})
	const fairShare = (stripes*each + loadBytes) * 3 / 4
	moved := float64(c.fetched(t, c.nodes()...)-before) / fairShare

	used := c.usage(t)
	wantEqual(t, "mapped", used.LogicalBytes, stripes*each)
	wantEqual(t, "copies stored", used.StoredBytes/(stripes*each), 3)
	least, most := uint64(tib), uint64(0)
	for _, node := range c.nodes() {
		stored := c.mustStatus(t, node).GetPool().GetStoredBytes()
		least, most = min(least, stored), max(most, stored)
	}
	t.Logf("%.2f times the fair share moved, and the nodes store from %d to %d MiB", moved, least/mib, most/mib)
	if moved >= 1.5 || most > least*11/10 {
		t.Error("that is not under 1.5 times, and within 10%")
	}

	// A new attachment has a path through the new node.
	v := c.anyPathVolume(t, "spread", "4Gi")
	wantEqual(t, "paths", len(v.Paths), 4)
	v.onEachPath(t, func(host disk) error {
		return onStripes(func(offset int64, piece []byte) error { return expect(offset, piece, host) })
	})
}
