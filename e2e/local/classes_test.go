package local_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
)

// TestClasses has volumes of several replication factors and reserves in one pool.
func TestClasses(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	inTurn(t, []subtest{
		{"Copies", c.testCopies},
		{"ChangedBlocks", c.testChangedBlocks},
		{"Pinned", c.testPinned},
		{"Overcommit", c.testOvercommit},
		{"Reserve", c.testReserve},
	})
}

func (c *cluster) awaitUsage(t *testing.T, object v1alpha1.Stored, name string, written int64) {
	t.Helper()
	eventually(t, func() error {
		if err := c.api(t).Get(t.Context(), client.ObjectKey{Name: name}, object); err != nil {
			return err
		}
		if usage := object.AsVolume().Status.Usage; usage.WrittenBytes != written || usage.CompressedBytes == 0 {
			return fmt.Errorf("%s shows %+v", name, usage)
		}
		return nil
	})
}

func (c *cluster) testCopies(t *testing.T) {
	var hosts []disk
	var stored int64
	for copies := int64(1); copies <= 3; copies++ {
		host := c.volume(t, fmt.Sprint("copies-", copies), "64Mi", fmt.Sprint("replicationFactor=", copies)).connect(t, 1)
		must(t, write(host, 0, randomBytes(byte(copies), 8*mib)))
		hosts, stored = append(hosts, host), stored+copies*8*mib/blockSize*(blockSize+20)
		wantEqual(t, "the space", c.usage(t), usage{LogicalBytes: copies * 8 * mib, StoredBytes: stored})
	}
	c.do(t, "snapshot", "copies-2", "of-two")
	must(t, write(hosts[1], 32*mib, bytes.Repeat([]byte{1}, mib)))
	c.refuses(t, []string{"volume", "new", "64Mi", "from=of-two"}, `has replicationFactor "2"`, "the same")
	c.refuses(t, []string{"volume", "new", "64Mi", "replicationFactor=4"}, `"1", "2" or "3"`)

	l := newModel(16*mib).startLoad(t, everyday, c.volume(t, "busy", "16Mi", "replicationFactor=2").connect(t, 1))
	must(t, l.await(mib))
	c.each(t, "kill", 3)
	must(t, errors.Join(l.await(4*mib), l.stop()))
	t.Logf("with two maps, a node's death paused I/O for %v", l.longestPause())
	if l.longestPause() >= 3*time.Second {
		t.Error("that is not under 3 s")
	}
	c.each(t, "start", 3)
	c.awaitHealthy(t)
	for i, host := range hosts {
		must(t, expect(0, randomBytes(byte(i+1), 8*mib), host))
	}
	c.awaitUsage(t, &v1alpha1.Snapshot{}, "of-two", 8*mib)
	for name, written := range map[string]int64{"copies-1": 8 * mib, "copies-2": mib, "copies-3": 8 * mib} {
		c.awaitUsage(t, &v1alpha1.Volume{}, name, written)
	}
	closeAll(hosts)
	for _, name := range []string{"busy", "copies-1", "copies-2", "copies-3", "of-two"} {
		c.do(t, "delete", name)
	}
	wantEqual(t, "the space with nothing left", c.usage(t), usage{})
}

func (c *cluster) testPinned(t *testing.T) {
	v, data := c.volume(t, "pinned", "16Mi", "replicationFactor=1"), randomBytes(1, 4*mib)
	wantEqual(t, "the number of paths", len(v.Paths), 1)
	host := v.connect(t, 1)
	c.each(t, "kill", 2, 3)
	must(t, write(host, 0, data))
	c.do(t, "snapshot", "pinned", "alone")
	c.each(t, "start", 2, 3)
	c.awaitHealthy(t)
	host.Close()

	// Its node's absence holds up no other volume.
	c.each(t, "kill", 1)
	c.awaitEvicted(t, 1)
	other := c.volume(t, "other", "16Mi").connect(t, 2)
	must(t, write(other, 0, data))
	other.Close()
	c.do(t, "delete", "other")
	c.each(t, "start", 1)
	c.awaitHealthy(t)

	c.refuses(t, []string{"volume", "restored", "16Mi", "from=alone"}, `has replicationFactor "1"`)
	for _, v := range []target{v, c.volume(t, "restored", "16Mi", "from=alone", "replicationFactor=1")} {
		v.onEachPath(t, func(host disk) error { return expect(0, data, host) })
	}
	for _, name := range []string{"pinned", "alone", "restored"} {
		c.do(t, "delete", name)
	}
	wantEqual(t, "the space with nothing left", c.usage(t), usage{})
}

func (c *cluster) testOvercommit(t *testing.T) {
	c.patchSpec(t, `{"overcommitPercent": 200}`)
	c.volume(t, "first", "600Mi")
	c.refuses(t, []string{"volume", "second", "600Mi"}, "overcommitPercent", "200, leaves")
	c.patchSpec(t, `{"overcommitPercent": null}`)
	c.volume(t, "second", "600Mi")
	c.do(t, "delete", "first")
	c.do(t, "delete", "second")
}

func (c *cluster) testReserve(t *testing.T) {
	c.refuses(t, []string{"volume", "kept", "1Gi", "reserve=true"}, "needs a reserve of 1Gi", "has room for")
	c.refuses(t, []string{"volume", "kept", "1Mi", "reserve=true", "dedupe=true"}, `"dedupe" cannot be "true"`)
	kept := c.volume(t, "kept", "256Mi", "reserve=true").connect(t, 1)
	c.refuses(t, []string{"volume", "more", "256Mi", "reserve=true"}, "needs a reserve of 256Mi")
	must(t, write(kept, 0, bytes.Repeat([]byte{1}, 64*mib)))

	thin, stripes := c.volume(t, "thin", "1Gi").connect(t, 2), 0
	for refusals := 0; refusals < 3; {
		if err := write(thin, int64(stripes)*mib, randomBytes(byte(stripes), mib)); errors.Is(err, nvmehost.CapacityExceeded) {
			refusals++
			c.usage(t)
		} else {
			must(t, err)
			stripes++
		}
	}
	t.Logf("beside a reserve of 256 MiB on %d, a thin volume took %d", smallCapacity/mib, stripes)
	t.Log(awaitCondition(t, c.api(t), v1alpha1.ConditionPoolFilling, metav1.ConditionTrue, "used or reserved", "node-"))
	for seed := range byte(2) {
		data := randomBytes(254+seed, 256*mib)
		must(t, write(kept, 0, data))
		must(t, expect(0, data, kept))
	}
	c.writable(t)
	c.refuses(t, []string{"snapshot", "kept", "of-kept"}, "its reserve needs that much room again")
	if stripes < 100 {
		t.Error("that is under 100")
	}
}
