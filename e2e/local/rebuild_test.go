package local_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

func TestFaultRebuild(t *testing.T) {
	const rebuildAfter, sample = 15 * time.Second, 8 * time.Second
	c := newCluster(t, memoryDir(t)).up(t, "--nodes", "4", "--cache", "256Mi", "--capacity", "1Gi")
	c.patchSpec(t, `{"rebuildAfter": %q}`, rebuildAfter)
	v, m := c.anyPathVolume(t, "rebuilt", "768Mi"), newModel(768*mib)
	survivors := c.nodes(4)
	hosts := []disk{v.connect(t, 1), v.connect(t, 2), v.connect(t, 3)}
	must(t, m.fill(hosts[0]))
	c.usage(t)
	l := m.startLoad(t, mix{reads: 70, maxBlocks: 1}, hosts...)
	must(t, l.await(32*mib))

	// Every measurement polls the engines, so that the test costs each of them the same.
	iops := func(goesOn func(elapsed time.Duration, resyncing bool) bool) float64 {
		before, began := l.commands.Load(), time.Now()
		for goesOn(time.Since(began), c.resyncing(t, survivors)) {
			time.Sleep(100 * time.Millisecond)
		}
		return float64(l.commands.Load()-before) / time.Since(began).Seconds()
	}
	forASample := func(elapsed time.Duration, _ bool) bool { return elapsed < sample }
	healthy := iops(forASample)

	killed := time.Now()
	c.each(t, "kill", 4)
	c.awaitEvicted(t, 4)
	degraded := iops(func(elapsed time.Duration, resyncing bool) bool { return !resyncing && elapsed < patience })
	began := time.Now()
	// The API keeps the time of an eviction in whole seconds.
	if waited := began.Sub(killed); waited < rebuildAfter-time.Second || waited > 2*rebuildAfter {
		t.Fatalf("the wait for a rebuild ended after %v, and rebuildAfter is %v", waited, rebuildAfter)
	}
	// It lasts until the map counts the new copies.
	during := iops(func(elapsed time.Duration, resyncing bool) bool {
		return (resyncing || onlyOn(c.shardMap(t), survivors) != nil) && elapsed < 3*patience
	})
	took := time.Since(began)
	must(t, onlyOn(c.shardMap(t), survivors))
	after := iops(forASample)
	must(t, l.stop())

	fetched, normal := c.fetched(t, survivors...), max(healthy, after)
	t.Logf("IOPS: %.0f before, %.0f without the node, %.0f during the rebuild and %.0f after it", healthy, degraded, during, after)
	t.Logf("%d MiB were rebuilt in %.1f s, at %.0f%% of the IOPS before or after, whichever is more", fetched/mib, took.Seconds(), 100*during/normal)
	if during <= normal/2 {
		t.Error("that is not above half")
	}
	if fetched < 768*mib/2 {
		t.Error("the node had about three quarters of the volume, so that was not its rebuild")
	}
	awaitCondition(t, c.api(t), v1alpha1.ConditionReady, metav1.ConditionTrue)
	c.each(t, "kill", 2, 3)
	must(t, m.verify(hosts[0]))
}

func (c *cluster) resyncing(t *testing.T, nodes []int) (some bool) {
	t.Helper()
	for _, node := range nodes {
		for _, shards := range c.mustStatus(t, node).GetMaps() {
			some = some || shards.GetResyncing() > 0
		}
	}
	return some
}

// onlyOn checks that each shard is in sync on all of these nodes, and on no other.
func onlyOn(shards v1alpha1.ShardMapSpec, nodes []int) error {
	var stores []v1alpha1.ID
	for _, member := range shards.Members {
		if slices.ContainsFunc(nodes, func(node int) bool { return nodeName(node) == member.Node }) {
			stores = append(stores, member.Store)
		}
	}
	slices.Sort(stores)
	for i, shard := range shards.Shards {
		if !slices.Equal(slices.Sorted(slices.Values(shard.InSync)), stores) {
			return fmt.Errorf("shard %d is in sync on %v, not %v", i, shard.InSync, stores)
		}
	}
	return nil
}
