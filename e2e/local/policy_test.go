package local_test

import (
	"bytes"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"orlop.io/orlop/e2e/nvmehost"
)

func (c *cluster) modify(t *testing.T, volume string, parameters map[string]string) error {
	t.Helper()
	_, err := csi.NewControllerClient(c.csi(t)).ControllerModifyVolume(t.Context(), &csi.ControllerModifyVolumeRequest{VolumeId: volume, MutableParameters: parameters})
	return err
}

// testPolicy writes the same compressible block again and again, under each policy in turn.
func (c *cluster) testPolicy(t *testing.T) {
	host := c.volume(t, "policy", "16Mi", "dedupe=false", "compression=none").connect(t, 1)
	data := bytes.Repeat([]byte("0123456789abcdef"), mib/16)
	for i, step := range []struct {
		change      map[string]string
		least, most int64
	}{
		{nil, 3 * mib, 3*mib + 16*kib},
		{map[string]string{"compression": "dense"}, 3 * 256 * 20, 3 * 256 * 100},
		{map[string]string{"dedupe": "true"}, 1, 3 * 100},
	} {
		must(t, c.modify(t, "policy", step.change))
		before := c.usage(t).StoredBytes
		must(t, write(host, int64(i)*mib, data))
		if added := c.usage(t).StoredBytes - before; added < step.least || added > step.most {
			t.Errorf("after %v, 1 MiB took %d bytes", step.change, added)
		}
	}
	must(t, expect(0, bytes.Repeat(data, 3), host))
	must(t, mentions(fmt.Sprint(c.modify(t, "policy", map[string]string{"sectorSize": "4096"})), "InvalidArgument", `"sectorSize" cannot change`))
	host.Close()
	c.do(t, "delete", "policy")
}

func (c *cluster) testGrowth(t *testing.T) {
	controller := csi.NewControllerClient(c.csi(t))
	grow := func(required, limit int64) error {
		_, err := controller.ControllerExpandVolume(t.Context(), &csi.ControllerExpandVolumeRequest{
			VolumeId: "load", CapacityRange: &csi.CapacityRange{RequiredBytes: required, LimitBytes: limit},
		})
		return err
	}
	c.underLoad(t, func(v target, _ *load) {
		must(t, mentions(fmt.Sprint(grow(mib, mib)), "OutOfRange", "has 32Mi, and cannot shrink to 1Mi"))
		must(t, mentions(fmt.Sprint(grow(2048*tib, 0)), "OutOfRange", "above the largest volume"))
		for _, size := range []int64{33 * mib, 8 * tib} {
			must(t, grow(size, 0))
			data := randomBytes(byte(size/mib), 64*kib)
			hosts := v.connectAll(t)
			must(t, write(hosts[0], size-64*kib, data))
			must(t, expect(size-64*kib, data, hosts...))
			wantEqual(t, "the size", hosts[2].(*nvmehost.Controller).Size, size)
			closeAll(hosts)
		}
	})
}

// rate is of commands a second, reads and writes by turns, once what a limit saves up is spent.
func rate(t *testing.T, host disk, size, depth int, period time.Duration) float64 {
	t.Helper()
	var count atomic.Int64
	from := time.Now().Add(300 * time.Millisecond)
	must(t, inParallel(depth, depth, func(i int) error {
		buffer, commands := make([]byte, size), []func(int64, []byte) error{host.Read, host.Write}
		for n := 0; ; n++ {
			if err := commands[n%2](int64(i*size), buffer); err != nil {
				return err
			}
			if elapsed := time.Since(from); elapsed > period {
				return nil
			} else if elapsed > 0 {
				count.Add(1)
			}
		}
	}))
	return float64(count.Load()) / period.Seconds()
}

func (c *cluster) testLimits(t *testing.T) {
	host := c.volume(t, "limited", "16Mi", "iopsLimit=300").connect(t, 1)
	for _, step := range []struct {
		change      map[string]string
		size, depth int
		want        float64
	}{
		{nil, 4 * kib, 32, 300},
		{map[string]string{"bandwidthLimit": "8Mi"}, 64 * kib, 1, 128},
	} {
		must(t, c.modify(t, "limited", step.change))
		got := rate(t, host, step.size, step.depth, 3*time.Second)
		t.Logf("%.0f commands a second at depth %d, where the limit allows %.0f", got, step.depth, step.want)
		if math.Abs(got/step.want-1) > 0.1 {
			t.Error("that is not within 10%")
		}
	}
	must(t, c.modify(t, "limited", map[string]string{"iopsLimit": "0", "bandwidthLimit": "0"}))
	if got := rate(t, host, 4*kib, 32, time.Second/2); got < 600 {
		t.Errorf("%.0f commands a second with no limit", got)
	}
	host.Close()
	c.do(t, "delete", "limited")
}
