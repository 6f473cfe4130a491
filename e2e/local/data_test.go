package local_test

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"orlop.io/orlop/e2e/nvmehost"
)

// TestDefaultCluster shares one cluster among the tests that leave it as they found it.
func TestDefaultCluster(t *testing.T) {
	c := newCluster(t, t.TempDir()).up(t)
	inTurn(t, []subtest{
		{"AnyPath", c.testAnyPath},
		{"Token", c.testToken},
		{"EachPathAlone", c.testEachPathAlone},
		{"Sectors", c.testSectors},
		{"Zeroing", c.testZeroing},
		{"Compression", c.testCompression},
		{"HugeVolume", c.testHugeVolume},
		{"SPDKInitiator", c.testSPDKInitiator},
		{"Idle", c.testIdle},
		{"MisspeltParameter", c.testMisspeltParameter},
		{"UnattachedHost", c.testUnattachedHost},
		{"Garbage", c.testGarbage},
		{"WrongKey", c.testWrongKey},
		{"AgentRestart", c.testAgentRestart},
		{"ControlPlaneStopped", c.testControlPlaneStopped},
		{"WithoutANode", c.testWithoutANode},
		{"EvictionNeedsTheAPI", c.testEvictionNeedsTheAPI},
		{"EachNodeAlone", c.testEachNodeAlone},
	})
}

func (c *cluster) testAnyPath(t *testing.T) {
	hosts := c.anyPathVolume(t, "paths", "1Gi").connectAll(t)
	wantEqual(t, "paths", len(hosts), 3)
	controllers := map[uint16]bool{}
	first := hosts[0].(*nvmehost.Controller)
	for i := range hosts {
		host := hosts[i].(*nvmehost.Controller)
		// Linux drops a path that differs in these, or that shares a controller id.
		wantEqual(t, "UUID", host.UUID, first.UUID)
		wantEqual(t, "NGUID", host.NGUID, first.NGUID)
		wantEqual(t, "serial", host.Serial, first.Serial)
		wantEqual(t, "a controller id used twice", controllers[host.ControllerID], false)
		controllers[host.ControllerID] = true
		wantEqual(t, "sizes", [3]int64{host.Size, host.SectorSize, host.PhysicalBlockSize}, [3]int64{gib, sectorSize, blockSize})
		wantEqual(t, "trim, write-zeroes and reservations",
			[3]bool{host.CanDeallocate, host.CanWriteZeroes, host.CanReserve}, [3]bool{true, true, false})

		data := randomBytes(byte(i), 24*mib)
		must(t, write(host, mib-blockSize, data))
		must(t, host.Flush())
		must(t, expect(mib-blockSize, data, hosts...))
		wantError(t, host.Write(gib-sectorSize, data[:blockSize]), nvmehost.LBAOutOfRange)
	}
	must(t, expect(gib-mib, make([]byte, mib), hosts...))

	// A read must see a write that another gateway has only just acknowledged.
	for i := range 600 {
		data := randomBytes(byte(i), blockSize)
		must(t, hosts[i%3].Write(int64(i%7)*mib, data))
		must(t, expect(int64(i%7)*mib, data, hosts[(i+1+i/3%2)%3]))
	}
	c.do(t, "delete", "paths")
}

func (c *cluster) testSectors(t *testing.T) {
	hosts := c.anyPathVolume(t, "sectors", "4Mi").connectAll(t)
	want := make([]byte, 4*mib)

	// A block's sectors arrive at once through different gateways: first on zeros, then on destaged data.
	for round := range 2 {
		const offset, sectors = mib - 64*kib, 256
		data := randomBytes(byte(round), sectors*sectorSize)
		must(t, inParallel(sectors, 48, func(i int) error {
			return hosts[i%3].Write(offset+int64(i)*sectorSize, data[i*sectorSize:][:sectorSize])
		}))
		copy(want[offset:], data)
		must(t, expect(0, want, hosts...))
		c.usage(t)
	}

	random := newRandom()
	for i := range 200 {
		offset, length := mib-int64(random.IntN(64))*sectorSize, (1+random.IntN(80))*sectorSize
		data := randomBytes(byte(i), length)
		must(t, hosts[i%3].Write(offset, data))
		copy(want[offset:], data)
		must(t, expect(offset-sectorSize, want[offset-sectorSize:][:length+2*sectorSize], hosts[(i+1)%3]))
	}
	must(t, expect(0, want, hosts...))
	c.do(t, "delete", "sectors")
}

func (c *cluster) testZeroing(t *testing.T) {
	hosts := c.anyPathVolume(t, "zeroing", "16Mi").connectAll(t)
	for name, zero := range map[string]func(offset, length int64) error{
		"trim": hosts[0].Deallocate, "write-zeroes": hosts[1].WriteZeroes,
	} {
		want := randomBytes(1, 16*mib)
		must(t, write(hosts[2], 0, want))
		wantEqual(t, "mapped before "+name, c.usage(t).LogicalBytes, 16*mib)

		// Inside a block, across two, one whole, across stripes with ragged ends, and the last sector.
		for _, r := range [][2]int64{
			{512, 1024}, {8*kib - 512, 1024}, {16 * kib, 4 * kib}, {mib - 512, 5*mib + 1024}, {16*mib - 512, 512},
		} {
			must(t, zero(r[0], r[1]))
			clear(want[r[0]:][:r[1]])
		}
		copy(want[3*mib:], randomBytes(2, sectorSize))
		must(t, hosts[2].Write(3*mib, want[3*mib:][:sectorSize]))
		must(t, expect(0, want, hosts...))
		wantEqual(t, "mapped after "+name, c.usage(t).LogicalBytes, 11*mib)
		must(t, expect(0, want, hosts...))

		must(t, zero(0, 16*mib))
		wantEqual(t, "usage after "+name+" of all", c.usage(t), usage{})
	}
	must(t, write(hosts[0], 0, make([]byte, 4*mib)))
	wantEqual(t, "stored for written zeros", c.usage(t).StoredBytes, 0)
	c.do(t, "delete", "zeroing")
}

// logLines is text of which no block repeats.
func logLines(length int) []byte {
	random := rand.New(rand.NewPCG(1, 1))
	var text []byte
	for len(text) < length {
		text = fmt.Appendf(text, "time=%d level=info msg=\"request served\" user=%d status=%d\n",
			len(text), random.IntN(100000), 200+random.IntN(5))
	}
	return text[:length]
}

func (c *cluster) testCompression(t *testing.T) {
	data := logLines(8 * mib)
	stored := map[string]int64{}
	for _, setting := range []string{"", "compression=none", "compression=fast", "compression=dense"} {
		hosts := c.anyPathVolume(t, "text", "8Mi", strings.Fields(setting)...).connectAll(t)
		must(t, write(hosts[0], 0, data))
		must(t, expect(0, data, hosts...))
		stored[setting] = c.usage(t).StoredBytes / 3
		must(t, expect(0, data, hosts...))
		t.Logf("%q stores %d bytes a copy, %.2f:1", setting, stored[setting], float64(len(data))/float64(stored[setting]))
		c.do(t, "delete", "text")
	}
	none, fast, dense := stored["compression=none"], stored["compression=fast"], stored["compression=dense"]
	wantEqual(t, "the default", stored[""], fast)
	if none < 8*mib || none > 8*mib*103/100 || fast > none/2 || dense > fast*9/10 {
		t.Fatalf("none, fast and dense store %d, %d and %d bytes", none, fast, dense)
	}
}

func (c *cluster) testHugeVolume(t *testing.T) {
	hosts := c.anyPathVolume(t, "huge", "64Ti").connectAll(t)
	wantEqual(t, "size", hosts[0].(*nvmehost.Controller).Size, 64*tib)
	// These meet if a sector or block number is cut to 32 bits.
	offsets := []int64{0, 2 * tib, 16 * tib, 32 * tib, 48*tib - pieceSize/2, 64*tib - pieceSize}
	for i, offset := range offsets {
		must(t, hosts[i%3].Write(offset, randomBytes(byte(i), pieceSize)))
	}
	wantEqual(t, "mapped", c.usage(t).LogicalBytes, int64(len(offsets))*pieceSize)
	for i, offset := range offsets {
		must(t, expect(offset, randomBytes(byte(i), pieceSize), hosts...))
	}
	must(t, hosts[0].Deallocate(0, 64*tib))
	for _, offset := range offsets {
		must(t, expect(offset, make([]byte, pieceSize), hosts...))
	}
	wantEqual(t, "usage after a trim of all", c.usage(t), usage{})
	c.do(t, "delete", "huge")
}

// testSPDKInitiator uses a host that this project did not write, with header and data digests.
func (c *cluster) testSPDKInitiator(t *testing.T) {
	v := c.volume(t, "spdk", "64Mi")
	spdk, err := exec.Command(inCheckout("hack/setup/spdk.sh")).Output()
	must(t, err)
	// The host writes what it last read into the same buffer, so a mix can leave nothing but zeros.
	for _, readPercent := range []string{"70", "0"} {
		output, err := exec.CommandContext(t.Context(), filepath.Join(strings.TrimSpace(string(spdk)), "build/bin/spdk_nvme_perf"),
			"--no-huge", "-s", "512", "-q", "32", "-o", "8192", "-w", "randrw", "-M", readPercent, "-t", "1", "-H", "-I",
			"-r", fmt.Sprintf("trtype:TCP adrfam:IPv4 traddr:%s trsvcid:%d subnqn:%s hostnqn:%s",
				v.Paths[1].Address, v.Paths[1].Port, v.NQN, v.HostNQN)).CombinedOutput()
		total := regexp.MustCompile(`Total\s*:\s*(\d+)`).FindSubmatch(output)
		if err != nil || total == nil || strings.Contains(string(output), "completed with error") {
			t.Fatalf("%v: %s", err, output)
		}
		iops, _ := strconv.Atoi(string(total[1]))
		mapped := c.usage(t).LogicalBytes
		t.Logf("%d IOPS with %s%% reads left %d bytes mapped", iops, readPercent, mapped)
		// Some writes fall on the same block.
		if iops == 0 || (readPercent == "0" && int(mapped) < min(iops*8192, 64<<20)/2) {
			t.Fatal("that is too little")
		}
	}
	c.do(t, "delete", "spdk")
}
