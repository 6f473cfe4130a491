package local_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
)

// pour writes noise from an offset on, until the pool refuses it or `most` is written. It returns how much went in.
func pour(t *testing.T, host disk, offset, most int64) (written int64) {
	t.Helper()
	for ; written < most; written += mib {
		err := write(host, offset+written, noise(offset+written))
		if errors.Is(err, nvmehost.CapacityExceeded) {
			break
		}
		must(t, err)
	}
	return written
}

// noise is a stripe that has no block in common with any other.
func noise(offset int64) []byte {
	data := randomBytes(0, mib)
	for at := 0; at < len(data); at += blockSize {
		copy(data[at:], fmt.Sprint(offset, streams.Add(1)))
	}
	return data
}

// writable waits until the status has counted all that is stored, and gives what it says can still be written.
func (c *cluster) writable(t *testing.T) (bytes int64) {
	t.Helper()
	stored := c.usage(t).StoredBytes
	eventually(t, func() error {
		usage := c.storageCluster(t).Status.Usage
		if usage == nil || usage.WritableBytes == nil || usage.StoredBytes != stored {
			return fmt.Errorf("the status shows %+v, and %d bytes are stored", usage, stored)
		}
		bytes = *usage.WritableBytes
		return nil
	})
	return bytes
}

func TestARunawayIsRefusedFirst(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	database, m := c.volume(t, "database", "1Gi").connect(t, 1), newModel(64*mib)
	must(t, m.fill(database))
	runaway := c.volume(t, "runaway", "1Gi").connect(t, 2)

	shown := c.writable(t)
	written := pour(t, runaway, 0, gib)
	t.Logf("%d MiB were shown as free, and the runaway got %d", shown/mib, written/mib)
	if written < shown*9/10 || shown < written*8/10 {
		t.Error("those are too far apart")
	}
	awaitCondition(t, c.api(t), v1alpha1.ConditionPoolFull, metav1.ConditionTrue)
	wantEqual(t, "the room shown in a full pool", c.writable(t), 0)
	c.refuses(t, []string{"volume", "new", "16Mi"}, "is not made", "over 95%")

	l := m.startLoad(t, mix{reads: 5, maxBlocks: 8}, database)
	for i := range int64(16) {
		wantEqual(t, "what the runaway gets for trying again", pour(t, runaway, written, 64*mib) > 4*mib, false)
		must(t, database.Write((100+i)*mib, noise(i)[:16*kib]))
		must(t, l.await(4*mib))
	}
	must(t, errors.Join(l.stop(), m.verify(database)))
}

func TestFaultRebuildInAFullPool(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "4"}, smallDrives...)...)
	c.patchSpec(t, `{"rebuildAfter": "1s"}`)
	awaitCondition(t, c.api(t), v1alpha1.ConditionRebuildable, metav1.ConditionTrue)
	host, m := c.anyPathVolume(t, "data", "1Gi").connect(t, 1), newModel(464*mib)
	must(t, m.fill(host))
	t.Log(awaitCondition(t, c.api(t), v1alpha1.ConditionRebuildable, metav1.ConditionFalse, "could not be rebuilt", "no room"))

	c.each(t, "kill", 4)
	t.Log(awaitCondition(t, c.api(t), v1alpha1.ConditionHealthy, metav1.ConditionFalse, "no room for all of its copies"))
	l := m.startLoad(t, mix{reads: 5, maxBlocks: 8}, host)
	eventually(t, func() error {
		if c.fetched(t, 1, 2, 3) == 0 || c.resyncing(t, c.nodes(4)) {
			return errors.New("the part that fits is not rebuilt")
		}
		return nil
	})
	must(t, errors.Join(l.await(64*mib), l.stop()))
	wantEqual(t, "new data after the rebuild", pour(t, host, 512*mib, 16*mib), 16*mib)

	c.do(t, "add")
	awaitCondition(t, c.api(t), v1alpha1.ConditionHealthy, metav1.ConditionTrue)
	must(t, m.verify(host))
}

func TestFaultSmallNode(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, "--cache", "256Mi", "--capacity", "1Gi")
	host := c.anyPathVolume(t, "data", "4Gi").connect(t, 1)
	wantEqual(t, "the first data", pour(t, host, 0, 750*mib), 750*mib)
	before := c.writable(t)

	must(t, os.Mkdir(c.path(nodeName(4)), 0o755))
	for _, name := range []string{"capacity-0.img", "capacity-1.img"} {
		drive := c.path(nodeName(4), name)
		must(t, errors.Join(os.WriteFile(drive, nil, 0o600), os.Truncate(drive, 256*mib)))
	}
	c.do(t, "add")
	eventually(t, func() error {
		if c.fetched(t, 4) == 0 {
			return errors.New("the new node has fetched nothing")
		}
		return c.healthy(t)
	})
	shown := c.writable(t)
	written := pour(t, host, 750*mib, 3*gib)
	t.Logf("%d MiB were shown as free on three nodes, and %d with the small one, of which %d could be written", before/mib, shown/mib, written/mib)
	if written < before || written < shown*9/10 {
		t.Error("that is too little")
	}
}

// TestFaultZones has five nodes, of which 1, 2 and 3 come to share a zone.
func TestFaultZones(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "5"}, smallDrives...)...)
	host, m := c.anyPathVolume(t, "zoned", "64Mi").connect(t, 4), newModel(64*mib)
	must(t, m.fill(host))
	for i, zone := range []string{"a", "a", "a", "b", "c"} {
		c.label(t, i+1, corev1.LabelTopologyZone, zone)
	}
	eventually(t, func() error { return everyShardOn(c.shardMap(t), 4, 5) })
	c.awaitHealthy(t)
	awaitCondition(t, c.api(t), v1alpha1.ConditionZonesSpread, metav1.ConditionTrue)

	l := m.startLoad(t, everyday, host)
	c.each(t, "kill", 1, 2, 3)
	must(t, errors.Join(l.await(8*mib), l.stop(), m.verify(host)))
}

func TestFaultDeletedNode(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "4"}, smallDrives...)...)
	must(t, newModel(64*mib).fill(c.volume(t, "data", "64Mi").connect(t, 1)))
	c.each(t, "kill", 4)
	must(t, c.api(t).Delete(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName(4)}}))
	eventually(t, func() error { return onlyOn(c.shardMap(t), c.nodes(4)) })
}

func (c *cluster) label(t *testing.T, node int, key, value string) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, key, value)
	must(t, c.api(t).Patch(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName(node)}}, client.RawPatch(types.MergePatchType, patch)))
}
