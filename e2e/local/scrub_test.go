package local_test

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

func TestFaultDamage(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory, "ORLOP_TEST_DRIVES=forgetful").up(t, smallDrives...)
	inTurn(t, []subtest{
		{"ScrubRepairsNoise", c.testScrubRepairsNoise},
		{"BadOnEveryCopy", c.testBadOnEveryCopy},
		{"LostCapacityDrive", c.testLostCapacityDrive},
		{"StoreThatWillNotOpen", c.testStoreThatWillNotOpen},
		{"DriveThatFailsWrites", c.testDriveThatFailsWrites},
	})
}

// overwrite puts noise over a range of one of a node's drives.
func (c *cluster) overwrite(t *testing.T, node int, name string, from, to int) {
	t.Helper()
	drive, err := os.OpenFile(c.path(nodeName(node), name), os.O_WRONLY, 0)
	must(t, err)
	_, err = drive.WriteAt(randomBytes(byte(from>>20), to-from), int64(from))
	must(t, err)
	must(t, drive.Close())
}

func (c *cluster) askForScrub(t *testing.T) (at time.Time) {
	t.Helper()
	at = time.Now().Add(time.Second).Truncate(time.Second)
	var clusters v1alpha1.StorageClusterList
	must(t, c.api(t).List(t.Context(), &clusters))
	patch := fmt.Appendf(nil, `{"spec": {"scrub": {"at": %q}}}`, at.Format(time.RFC3339))
	must(t, c.api(t).Patch(t.Context(), &clusters.Items[0], client.RawPatch(types.MergePatchType, patch)))
	return at
}

// scrub waits until every node reports the end of a new one.
func (c *cluster) scrub(t *testing.T) {
	t.Helper()
	at := c.askForScrub(t)
	eventually(t, func() error {
		var nodes v1alpha1.StorageNodeList
		must(t, c.api(t).List(t.Context(), &nodes))
		for _, node := range nodes.Items {
			if scrub := node.Status.Scrub; scrub == nil || scrub.Began.Time.Before(at) || scrub.Percent < 100 {
				return fmt.Errorf("%s reports the scrub %+v", node.Name, scrub)
			}
			wantEqual(t, "stripes that differ", node.Status.Pool.DifferingStripes, 0)
		}
		return nil
	})
}

// warnings are the messages of the events with this reason, by the name of their object.
func (c *cluster) warnings(t *testing.T, reason string) map[string]string {
	t.Helper()
	var events corev1.EventList
	must(t, c.api(t).List(t.Context(), &events, client.MatchingFields{"reason": reason}))
	messages := map[string]string{}
	for _, event := range events.Items {
		messages[event.InvolvedObject.Name] = event.Message
	}
	return messages
}

// testScrubRepairsNoise takes one drive after the other, so the second round finds out what the first left undone.
func (c *cluster) testScrubRepairsNoise(t *testing.T) {
	const node = 2
	quiet, data := c.anyPathVolume(t, "quiet", "32Mi"), randomBytes(5, 32*mib)
	must(t, write(quiet.connect(t, 1), 0, data))
	busy, m := c.anyPathVolume(t, "busy", "16Mi"), newModel(16*mib)
	must(t, m.fill(busy.connect(t, 1)))
	store := c.mustStatus(t, node).GetStore()

	for _, name := range driveFiles[1:] {
		c.usage(t)
		c.overwrite(t, node, name, 0, 256*mib)
		c.overwrite(t, node, driveFiles[0], mib, 64*mib)
		l := m.startLoad(t, everyday, busy.connect(t, node))
		began := time.Now()
		c.scrub(t)
		must(t, l.stop())
		t.Logf("with noise over %s, the scrub ended after %.1f s: %v", name, time.Since(began).Seconds(), c.mustStatus(t, node).GetPool())
	}
	if repaired := c.mustStatus(t, node).GetPool().GetRepairedBlocks(); repaired < 32*mib/blockSize {
		t.Fatalf("only %d blocks were repaired", repaired)
	}
	c.each(t, "kill", node)
	c.each(t, "start", node)
	c.awaitHealthy(t)
	c.alone(t, node, func() {
		must(t, expect(0, data, quiet.connect(t, node)))
		must(t, m.verify(busy.connect(t, node)))
	})
	wantEqual(t, "its store", c.mustStatus(t, node).GetStore(), store)
	wantEqual(t, "damaged blocks after the scrubs", c.mustStatus(t, node).GetPool().GetDamagedBlocks(), 0)
	c.do(t, "delete", "quiet")
	c.do(t, "delete", "busy")
}

func (c *cluster) testBadOnEveryCopy(t *testing.T) {
	data := randomBytes(6, 4*blockSize)
	names := []string{"first", "sharer", "bystander"}
	var hosts []disk
	for i, part := range [][]byte{data, data[blockSize:], data[2*blockSize:]} {
		hosts = append(hosts, c.anyPathVolume(t, names[i], "1Mi", "compression=none").connect(t, 1))
		must(t, hosts[i].Write(0, part))
		c.usage(t)
	}
	for _, node := range c.nodes() {
		wantEqual(t, "copies on the drives", c.spoil(t, node, [][]byte{data[blockSize+100:][:16]}), 1)
	}

	if err := hosts[0].Read(blockSize, make([]byte, blockSize)); err == nil {
		t.Fatal("a block with no good copy was read")
	}
	must(t, expect(0, data[:blockSize], hosts[0]))
	must(t, expect(blockSize, data[2*blockSize:], hosts[1]))
	must(t, expect(0, data[2*blockSize:], hosts[2]))
	eventually(t, func() error {
		told := c.warnings(t, "BlocksLost")
		if len(told) != 2 {
			return fmt.Errorf("the events are %q", told)
		}
		t.Log(told)
		return errors.Join(mentions(told["first"], "in 1 of", "byte 4096"), mentions(told["sharer"], "in 1 of", "byte 0"))
	})
	for _, name := range names {
		c.do(t, "delete", name)
	}
}
