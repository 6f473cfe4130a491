package local_test

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
)

var driveFills = flag.Int("fills", 2, "how many times the drives' size TestSpace writes, in duplicates and in overwrites")

// TestSpace has three nodes with the least drives and memory, and writes more than their size.
func TestSpace(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	_ = t.Run("Dedupe", c.testDedupe) && t.Run("Overwrites", c.testOverwrites) && t.Run("FullPool", c.testFullPool)
	c.checkPeakMemory(t, 256*mib, 1, 2, 3)
}

func (c *cluster) testDedupe(t *testing.T) {
	data := randomBytes(1, 64*mib)
	must(t, write(c.volume(t, "first", "1Gi").connect(t, 1), 0, data))
	one := c.usage(t)
	if one.LogicalBytes != 64*mib || one.StoredBytes < 3*64*mib {
		t.Fatalf("three copies of 64 MiB of random data show as %+v", one)
	}

	// The shift moves blocks to other stripes and shards, and another gateway takes them.
	const shift = 37*mib + 3*blockSize
	second := c.anyPathVolume(t, "second", "1Gi").connectAll(t)
	must(t, write(second[1], shift, data))
	two := c.usage(t)
	wantEqual(t, "mapped", two.LogicalBytes, 128*mib)
	added := 100 * float64(two.StoredBytes-one.StoredBytes) / float64(one.StoredBytes)
	t.Logf("the second volume adds %.2f%% to %d stored bytes", added, one.StoredBytes)
	if added >= 5 {
		t.Error("that is not under 5%")
	}

	total := *driveFills * smallCapacity
	began := time.Now()
	third := c.anyPathVolume(t, "third", strconv.Itoa(total)).connectAll(t)
	for i := range total / len(data) {
		must(t, write(third[i%3], int64(i*len(data)), data))
	}
	all := c.usage(t)
	t.Logf("%d MiB of duplicates on %d MiB a node: %+v, in %.0f s", total/mib, smallCapacity/mib, all, time.Since(began).Seconds())
	wantEqual(t, "mapped", all.LogicalBytes, 128*mib+int64(total))

	// Shared blocks outlive the volume that brought them.
	c.do(t, "delete", "first")
	c.usage(t)
	must(t, expect(shift, data, second...))
	c.do(t, "delete", "second")
	c.usage(t)
	for i := range total / len(data) {
		must(t, expect(int64(i*len(data)), data, third[(i+1)%3]))
	}
	c.do(t, "delete", "third")
	wantEqual(t, "usage with no volumes", c.usage(t), usage{})
}

func (c *cluster) testOverwrites(t *testing.T) {
	const size = (smallCapacity*8/10/blockSize + 1) * blockSize
	hosts := c.anyPathVolume(t, "churn", strconv.Itoa(size)).connectAll(t)
	m := newModel(size)
	must(t, m.fill(hosts[0]))
	filled := c.usage(t)
	if filled.StoredBytes < 3*size {
		t.Fatalf("the drives are not 80%% full: %+v", filled)
	}

	began := time.Now()
	l := m.startLoad(t, mix{reads: 5, maxBlocks: 8}, hosts...)
	must(t, l.await(int64(*driveFills)*smallCapacity))
	must(t, l.stop())
	t.Logf("overwrote %d MiB with %d commands of 4 to 32 KiB, in %.0f s", l.written.Load()/mib, l.commands.Load(), time.Since(began).Seconds())
	must(t, m.verify(hosts...))
	wantEqual(t, "usage after the overwrites", c.usage(t), filled)
	must(t, m.verify(hosts...))
	c.do(t, "delete", "churn")
}

func (c *cluster) testFullPool(t *testing.T) {
	api := c.api(t)
	must(t, newModel(64*mib).fill(c.volume(t, "spare", "64Mi").connect(t, 1)))
	hosts := c.anyPathVolume(t, "filler", "1Gi").connectAll(t)
	m := newModel(gib)

	// fillUp goes on from where it last stopped, until the pool is full with nothing left to reclaim.
	next, random, buffer := 0, newRandom(), make([]byte, pieceSize)
	fillUp := func() (written int) {
		for refusals := 0; refusals < 3; {
			err := m.store(hosts[next/blocksPerPiece%3], next, buffer, func() stamp { return stamp(random.Uint64() &^ 1) })
			if errors.Is(err, nvmehost.CapacityExceeded) {
				refusals++
				c.usage(t)
				continue
			}
			must(t, err)
			next, written = next+blocksPerPiece, written+pieceSize
		}
		return written
	}
	held := 64*mib + fillUp()
	t.Logf("the pool is full at %d of %d MiB", held/mib, smallCapacity/mib)
	if held < smallCapacity*8/10 {
		t.Fatal("that is under 80%")
	}
	t.Log(awaitCondition(t, api, v1alpha1.ConditionPoolFull, metav1.ConditionTrue, "node-", "delete"))
	eventually(t, func() error {
		var events corev1.EventList
		must(t, api.List(t.Context(), &events))
		for _, event := range events.Items {
			if event.Reason == "PoolFull" && event.Type == corev1.EventTypeWarning {
				t.Logf("event on %s %q: %s", event.InvolvedObject.Kind, event.InvolvedObject.Name, event.Message)
				return mentions(event.Message, "full", "delete")
			}
		}
		return fmt.Errorf("none of %d events is a PoolFull warning", len(events.Items))
	})
	must(t, m.verify(hosts...))

	resumes := func(after string) {
		c.usage(t)
		written := fillUp()
		t.Logf("%d MiB more fit after %s of 64 MiB", written/mib, after)
		if written < 48*mib {
			t.Fatal("the space did not come back")
		}
	}
	must(t, hosts[1].Deallocate(0, 64*mib))
	for block := range 64 * mib / blockSize {
		m.record(block, version{}, nil)
	}
	resumes("a trim")
	c.do(t, "delete", "spare")
	resumes("a delete")

	// A full node must come back, too.
	c.each(t, "kill", 2)
	c.each(t, "start", 2)
	c.awaitHealthy(t)
	must(t, m.verify(c.anyPathVolume(t, "filler", "1Gi").connect(t, 2)))
	c.do(t, "delete", "filler")
	wantEqual(t, "usage with no volumes", c.usage(t), usage{})
	awaitCondition(t, api, v1alpha1.ConditionPoolFull, metav1.ConditionFalse)
}
