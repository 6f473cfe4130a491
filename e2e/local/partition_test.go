package local_test

import (
	"math/bits"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
)

const (
	// A partition outlasts the 10 s after which engines close a silent link, and a lone proposal's wait.
	partitionSettles = 11 * time.Second
	partitionWatched = 4 * time.Second
)

// partition is a set of links that are cut, and what the design makes of it.
type partition struct {
	name  string
	links []link
	// One of these is evicted, and I/O goes on through the other nodes. With none, all writes wait.
	losers []int
	// The loser still reaches some primaries.
	partial bool
}

func TestFaultPartitions(t *testing.T) {
	one, two, three, api := []int{1}, []int{2}, []int{3}, []int{controlPlane}
	c := newNetworkedCluster(t, 3, 1, leastMemory)
	inTurn(t, append(c.partitionTests([]partition{
		{name: "Full", links: bothWays(one, []int{2, 3, controlPlane, computeNode}), losers: one},
		{name: "FullBetweenEngines", links: bothWays(two, []int{1, 3}), losers: two},
		{name: "OneWayIn", links: oneWay([]int{1, 2}, three), losers: three},
		{name: "OneWayOut", links: oneWay(one, []int{2, 3}), losers: one},
		{name: "Partial", links: bothWays(one, two), losers: []int{1, 2}, partial: true},
		{name: "PartialOneWay", links: oneWay(three, two), losers: []int{2, 3}, partial: true},
		{name: "OnlyTheMinorityHasTheAPI", links: bothWays([]int{1, 2}, append(api, 3))},
		{name: "AllApart", links: append(bothWays(one, []int{2, 3}), bothWays(two, three)...)},
	}), subtest{"TokenOnBothSides", c.testTokenOnBothSides}))
}

// TestFaultPartitionsOfTwo has minCopies 1, so only the API keeps both nodes from writing.
func TestFaultPartitionsOfTwo(t *testing.T) {
	one, two, either := []int{1}, []int{2}, []int{1, 2}
	c := newNetworkedCluster(t, 2, 1, leastMemory)
	inTurn(t, append(c.partitionTests([]partition{
		{name: "Full", links: bothWays(one, []int{2, controlPlane, computeNode}), losers: one},
		{name: "BothHaveTheAPI", links: bothWays(one, two), losers: either},
		{name: "OneWay", links: oneWay(two, one), losers: either},
		{name: "NeitherHasTheAPI", links: append(bothWays(one, two), bothWays(either, []int{controlPlane})...)},
	}), subtest{"TokenOnBothSides", c.testTokenOnBothSides}))
}

func (c *cluster) partitionTests(partitions []partition) (tests []subtest) {
	for _, p := range partitions {
		tests = append(tests, subtest{p.name, func(t *testing.T) { c.testPartition(t, p) }})
	}
	return tests
}

// testPartition has a host on each node that uses that node's gateway alone, and one on the compute
// node whose token starts at a node that may lose.
func (c *cluster) testPartition(t *testing.T, p partition) {
	shared, bulk := c.anyPathVolume(t, "registers", "16Mi"), c.volume(t, "bulk", "32Mi")
	var hosts []disk
	for _, node := range c.nodes() {
		hosts = append(hosts, &countingHost{disk: shared.on(c.network.places[node]).multipath(t, node)})
	}
	first := append(slices.Clone(p.losers), 1)[0]
	roaming, m := bulk.multipath(t, append([]int{first}, c.nodes(first)...)...), newModel(32*mib)
	wantEqual(t, "the path with the token", awaitHolder(t, roaming), 1)
	r, l := startRegisters(t, hosts...), m.startLoad(t, everyday, roaming)
	must(t, l.await(4*mib))

	mend := c.network.cut(t, p.links)
	time.Sleep(partitionSettles)
	settled, written := c.shardMap(t), l.written.Load()
	for _, host := range hosts {
		host.(*countingHost).reset()
	}
	time.Sleep(partitionWatched)
	written = l.written.Load() - written
	evicted := evictedNodes(settled, c.nodes())
	for _, node := range c.nodes() {
		host := hosts[node-1].(*countingHost)
		read, wrote := host.reached()
		switch stalls := len(p.losers) == 0 || slices.Contains(evicted, node); {
		case !stalls && (read < registerCount || wrote < registerCount/len(hosts)):
			t.Errorf("I/O does not go on through node %d: it read %d registers and wrote %d", node, read, wrote)
		case stalls && !p.partial && wrote > 0:
			t.Errorf("node %d acknowledged writes to %d registers", node, wrote)
		}
	}
	wantEqual(t, "the map's version once the partition had settled", c.shardMap(t).Version, settled.Version)
	if goesOn := len(p.losers) > 0; goesOn != (written > 0) {
		t.Errorf("the host on the compute node wrote %d bytes", written)
	} else if goesOn && (len(evicted) != 1 || !slices.Contains(p.losers, evicted[0])) {
		t.Errorf("the nodes %v are evicted, not one of %v", evicted, p.losers)
	} else if goesOn {
		awaitCondition(t, c.api(t), v1alpha1.ConditionHealthy, metav1.ConditionFalse, nodeName(evicted[0]))
	}

	mend()
	began := time.Now()
	c.awaitHealthy(t)
	healing := time.Since(began)
	must(t, l.await(4*mib))
	must(t, l.stop())
	checked, err := r.check()
	must(t, err)
	must(t, r.stop())
	t.Logf("evicted: %v; %d commands are linearizable; the compute node's longest pause was %.1f s; Healthy %.1f s after the mend",
		evicted, checked, l.longestPause().Seconds(), healing.Seconds())
	if len(p.losers) > 0 && l.longestPause() >= partitionSettles {
		t.Errorf("that pause is not under %v", partitionSettles)
	}
	closeAll(append(hosts, roaming))
	must(t, m.verify(c.anyPathVolume(t, "bulk", "32Mi").connectAll(t)...))
	c.do(t, "delete", "registers")
	c.do(t, "delete", "bulk")
}

// testTokenOnBothSides gives one attachment a controller on each side. The one that had the token keeps
// its connection, so only the cluster can stop its writes.
func (c *cluster) testTokenOnBothSides(t *testing.T) {
	v := c.volume(t, "token", "32Mi")
	first, late, later := randomBytes(1, blockSize), randomBytes(2, blockSize), randomBytes(3, blockSize)
	holder := v.on(c.network.places[1]).connect(t, 1)
	for done, i := writeStripes(holder, first), 0; i < cap(done); i++ {
		must(t, <-done)
	}
	others := v.on(c.network.places[2]).multipath(t, c.nodes(1)...)

	mend, began := c.network.cut(t, bothWays([]int{1}, append(c.nodes(1), controlPlane))), time.Now()
	left := writeStripes(holder, late)
	for done, i := writeStripes(others, later), 0; i < cap(done); i++ {
		must(t, <-done)
	}
	t.Logf("the other side took writes %.2f s after the cut", time.Since(began).Seconds())
	stale := make(chan error, manyStripes)
	for i := range int64(manyStripes) {
		go func() { stale <- holder.Read(i*mib+blockSize, make([]byte, blockSize)) }()
	}
	wantNone(t, stale, time.Second)

	mend()
	for range cap(left) {
		if err := <-left; !nvmehost.Retryable(err) {
			t.Errorf("a write on the side that was cut off ended with %v", err)
		}
	}
	c.awaitHealthy(t)
	holder.Close()
	others.Close()
	v.onEachPath(t, func(host disk) error { return expectStripes(host, later) })
	c.do(t, "delete", "token")
}

func evictedNodes(shards v1alpha1.ShardMapSpec, nodes []int) []int {
	return slices.DeleteFunc(nodes, func(node int) bool {
		return slices.ContainsFunc(shards.Members, func(m v1alpha1.Member) bool {
			return m.Node == nodeName(node) && slices.Contains(shards.Active, m.Store)
		})
	})
}

// countingHost notes which registers it has read and written.
type countingHost struct {
	disk
	read, wrote atomic.Uint64
}

func (h *countingHost) Read(offset int64, data []byte) error {
	defer h.read.Or(1 << (offset / mib))
	return h.disk.Read(offset, data)
}

func (h *countingHost) Write(offset int64, data []byte) error {
	defer h.wrote.Or(1 << (offset / mib))
	return h.disk.Write(offset, data)
}

func (h *countingHost) reset() {
	h.read.Store(0)
	h.wrote.Store(0)
}

func (h *countingHost) reached() (read, wrote int) {
	return bits.OnesCount64(h.read.Load()), bits.OnesCount64(h.wrote.Load())
}
