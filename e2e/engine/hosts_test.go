package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"orlop.io/orlop/e2e/nvmehost"
	"orlop.io/orlop/node-agent/enginepb"
)

func TestGatewaysShowOneVolumeOverIPv6(t *testing.T) {
	engines, volumes := cluster(t, "::1", 256*mib, 2, 1, tokenHolder)
	first, second := engines[0].connect(volumes[0]), engines[1].connect(volumes[0])
	must(t, roundTrip(first, 0))
	if err := second.Read(0, make([]byte, 512)); !errors.Is(err, nvmehost.PathInaccessible) {
		t.Errorf("the second path answered %v", err)
	}
	if first.ControllerID == second.ControllerID || first.Serial != second.Serial || first.NGUID != second.NGUID ||
		first.UUID.String() != volumes[0].Uuid || second.UUID != first.UUID || first.PhysicalBlockSize != 4096 || first.CanReserve {
		t.Errorf("the paths show %+v and %+v", first.Identity, second.Identity)
	}
}

func TestZeroesDeallocateAndARangePastTheEndChangesNothing(t *testing.T) {
	engines, volumes := cluster(t, "127.0.0.1", 256*mib, 1, 1, anyPath)
	host, data := engines[0].connect(volumes[0]), noise(64<<10)
	if !host.ZeroesDeallocate {
		t.Error("the namespace does not offer Write Zeroes with Deallocate")
	}
	last := host.Size - int64(len(data))
	must(t, host.Write(last, data))
	for name, zero := range map[string]func(int64, int64) error{"a trim": host.Deallocate, "Write Zeroes": host.WriteZeroes} {
		for _, offset := range []int64{last, host.Size, 2 * host.Size} {
			if err := zero(offset, mib); !errors.Is(err, nvmehost.LBAOutOfRange) {
				t.Errorf("%s of a MiB at %d answered %v", name, offset, err)
			}
		}
	}
	must(t, expect(host, last, data))
	must(t, host.WriteZeroes(last, int64(len(data))))
	must(t, expect(host, last, make([]byte, len(data))))
}

func TestTrimsWithMoreRangesThanTheEngineHasCommandsZeroEachOne(t *testing.T) {
	const commands, ranges = 48, 256
	engines, volumes := cluster(t, "127.0.0.1", 256*mib, 1, 1, anyPath)
	host, data := engines[0].connect(volumes[0]), noise(commands*ranges*block)
	must(t, host.Write(0, data))
	if err := host.DeallocateEach(block, 0, host.Size, block); !errors.Is(err, nvmehost.LBAOutOfRange) {
		t.Errorf("a trim with a range past the end answered %v", err)
	}
	must(t, expect(host, 0, data))

	// Behind a limit they are all under way at once.
	volumes[0].Revision, volumes[0].IopsLimit = 2, 10_000
	engines[0].apply(&enginepb.Catalog{Volumes: volumes})
	var group errgroup.Group
	for command := range int64(commands) {
		var offsets []int64
		for n := range int64(ranges) {
			offsets = append(offsets, (command*ranges+n)*block)
			clear(data[offsets[n]:][:block/2])
		}
		group.Go(func() error { return host.DeallocateEach(block/2, offsets...) })
	}
	must(t, group.Wait())
	must(t, expect(host, 0, data))
}

// slowLink reads 64 KiB at a time, with a pause before each.
type slowLink struct{ net.Conn }

func (l slowLink) Read(into []byte) (int, error) {
	time.Sleep(time.Millisecond)
	return l.Conn.Read(into[:min(len(into), 64<<10)])
}

func TestAHostWithASlowLinkPilesUpNoWork(t *testing.T) {
	engines, volumes := cluster(t, "127.0.0.1", 256*mib, 1, 2, anyPath)
	e, data := engines[0], noise(128<<10)
	other, options := e.connect(volumes[0]), e.options(volumes[1])
	options.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		// Otherwise the buffers grow until they hold all of its reads.
		return slowLink{conn}, conn.(*net.TCPConn).SetReadBuffer(128 << 10)
	}
	slow, err := nvmehost.Connect(options)
	must(t, err)
	must(t, slow.Write(0, data))
	var readers sync.WaitGroup
	var reads atomic.Int64
	for range 64 {
		readers.Go(func() {
			for slow.Read(0, make([]byte, len(data))) == nil {
				reads.Add(1)
			}
		})
	}
	defer readers.Wait()
	defer slow.Close()
	eventually(t, "the slow host has read", func() bool { return reads.Load() > 1500 })

	// Each of SPDK's messages writes to an eventfd, and a command waits for all that are ahead of it.
	writes := func() int64 {
		count, err := strconv.ParseInt(e.proc("io", "syscw:")[0], 10, 64)
		must(t, err)
		return count
	}
	waits := make([]int64, 100)
	for n := range waits {
		before := writes()
		must(t, other.Read(0, make([]byte, block)))
		waits[n] = writes() - before
	}
	if slices.Sort(waits); waits[25] > 500 {
		t.Errorf("most reads waited for %d messages or more", waits[25])
	}
}

// pile starts more writes than the engine admits at once, and a trim.
func pile(host *nvmehost.Controller, data []byte) <-chan error {
	const writes = 48
	results := make(chan error, writes+1)
	go func() { results <- host.Deallocate(512*mib, mib) }()
	for n := range int64(writes) {
		go func() { results <- host.Write((1+n)*mib, data) }()
	}
	time.Sleep(50 * time.Millisecond)
	return results
}

func TestWritesThatWaitForAPeerHoldNothingElseUp(t *testing.T) {
	engines, volumes := cluster(t, "127.0.0.1", 256*mib, 2, 6, anyPath)
	gateway, peer := engines[0], engines[1]
	kept, givenUp, last := noise(128<<10), noise(128<<10), noise(128<<10)
	must(t, gateway.connect(volumes[0]).Write(0, kept))
	peer.kill()

	// Together these are several times the engine's memory, and more connections than it admits.
	for round := range 100 {
		host := gateway.connect(volumes[round%len(volumes)])
		pile(host, givenUp)
		host.Close()
	}
	host := gateway.connect(volumes[0])
	waiting := pile(host, last)
	gateway.requireIdle()
	gateway.requireWithinMemory()

	detached := pile(gateway.connect(volumes[1]), givenUp)
	volumes[1].Revision, volumes[1].Attachments = 2, nil
	gateway.apply(&enginepb.Catalog{Volumes: volumes})
	for range cap(detached) {
		if err := <-detached; !nvmehost.Retryable(err) {
			t.Fatalf("a write to a removed export got %v", err)
		}
	}
	if len(waiting) > 0 {
		t.Fatalf("a write ended while a copy was down: %v", <-waiting)
	}

	peer.start()
	peer.serve()
	peer.apply(&enginepb.Catalog{Volumes: volumes})
	for range cap(waiting) {
		must(t, <-waiting)
	}
	must(t, expect(host, 0, kept))
	for n := range int64(cap(waiting) - 1) {
		must(t, expect(host, (1+n)*mib, last))
	}
}

func TestStrangersAreDroppedWhileIOGoesOn(t *testing.T) {
	engines, volumes := cluster(t, "127.0.0.1", 256*mib, 2, 1, anyPath)
	e := engines[0]
	host := e.connect(volumes[0])

	var strangers []net.Conn
	for _, to := range [][2]string{{"tcp", e.open.NvmeListen}, {"tcp", e.open.PeerListen}} {
		// More than either port admits. Every other one stays silent.
		for n := range 100 {
			stranger, err := net.Dial(to[0], to[1])
			must(t, err)
			strangers = append(strangers, stranger)
			_, _ = stranger.Write(noise(n % 2 * 1000))
			must(t, roundTrip(host, 0))
		}
	}
	stranger, err := net.Dial("unix", filepath.Join(e.dir, "s"))
	must(t, err)
	_, _ = stranger.Write([]byte(strings.Repeat("\xff", 1000)))
	must(t, roundTrip(e.connect(volumes[0]), 0))

	for _, stranger := range append(strangers, stranger) {
		must(t, stranger.SetDeadline(time.Now().Add(20*time.Second)))
		if _, err := io.Copy(io.Discard, stranger); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a stranger is still connected to %s", stranger.RemoteAddr())
		}
		must(t, stranger.Close())
	}
	must(t, roundTrip(host, 0))
	e.requireIdle()
	e.requireWithinMemory()
}

func TestDigestsLeaveTheEngineIdle(t *testing.T) {
	spdk, err := exec.Command("../../hack/setup/spdk.sh").Output()
	must(t, err)
	engines, volumes := cluster(t, "127.0.0.1", 256*mib, 1, 1, anyPath)
	options := engines[0].options(volumes[0])
	ip, port, err := net.SplitHostPort(options.Address)
	must(t, err)
	engines[0].connect(volumes[0])

	// SPDK's own initiator checks the digests of what it reads.
	perf := exec.CommandContext(t.Context(), filepath.Join(strings.TrimSpace(string(spdk)), "build/bin/spdk_nvme_perf"),
		"--no-huge", "-s", "512", "-H", "-I", "-q", "16", "-o", "16384", "-w", "randrw", "-M", "50", "-t", "1", "-r",
		fmt.Sprintf("trtype:tcp adrfam:ipv4 traddr:%s trsvcid:%s subnqn:%s hostnqn:%s", ip, port, options.NQN, hostNQN))
	perf.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+t.TempDir())
	output, err := perf.CombinedOutput()
	failed := regexp.MustCompile(`(?i)digest|completed with error`).Match(output)
	if err != nil || failed || !regexp.MustCompile(`Total +: +[1-9]`).Match(output) {
		t.Fatalf("%v:\n%s", err, output)
	}
	engines[0].requireIdle()
}
