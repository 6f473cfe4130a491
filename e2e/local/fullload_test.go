package local_test

import (
	"flag"
	"testing"
	"time"
)

var loadFor = flag.Duration("load", 30*time.Second, "how long TestFaultFullLoad goes on")

// TestFaultFullLoad has the default settings and drives on a real disk, whose stalls must evict no one.
func TestFaultFullLoad(t *testing.T) {
	c := newCluster(t, t.TempDir()).up(t)
	c.awaitHealthy(t)
	before := c.shardMap(t)
	small, large := newModel(256*mib), newModel(256*mib)
	hosts, host := c.anyPathVolume(t, "small", "256Mi").connectAll(t), c.volume(t, "large", "256Mi").multipath(t, c.nodes()...)
	loads := []*load{small.startLoad(t, everyday, hosts...), large.startLoad(t, mix{reads: 25, maxBlocks: blocksPerPiece}, host)}

	began := time.Now()
	for ; time.Since(began) < *loadFor; time.Sleep(time.Second) {
		for _, l := range loads {
			must(t, l.await(mib))
		}
	}
	for _, l := range loads {
		must(t, l.stop())
		seconds := time.Since(began).Seconds()
		t.Logf("up to %d KiB a command, for %.0f s: %.0f IOPS and %.0f MiB/s of writes; the longest pause was %.2f s", l.maxBlocks*blockSize/kib,
			seconds, float64(l.commands.Load())/seconds, float64(l.written.Load())/mib/seconds, l.longestPause().Seconds())
	}
	// An eviction makes a version, even if the node has returned since.
	wantEqual(t, "the map's version", c.shardMap(t).Version, before.Version)
	must(t, c.healthy(t))
	must(t, small.verify(hosts...))
	must(t, large.verify(host))
}
