package nvmehost_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"orlop.io/orlop/e2e/nvmehost"
)

const (
	nqn           = "nqn.2026-01.io.orlop:test"
	hostNQN       = "nqn.2026-01.io.orlop:test-host"
	namespaceUUID = "6d1c4f0a-3b52-4c7e-9a10-5e2f8b7d9c31"
	size          = 64 << 20
)

const targetConfig = `{"subsystems": [
  {"subsystem": "bdev", "config": [
    {"method": "bdev_malloc_create", "params": {"name": "m", "num_blocks": 131072, "block_size": 512}}]},
  {"subsystem": "nvmf", "config": [
    {"method": "nvmf_create_transport", "params": {"trtype": "TCP"}},
    {"method": "nvmf_create_subsystem", "params": {"nqn": %[1]q, "serial_number": "S1", "model_number": "M1",
      "ana_reporting": true}},
    {"method": "nvmf_subsystem_add_host", "params": {"nqn": %[1]q, "host": %[2]q}},
    {"method": "nvmf_subsystem_add_ns", "params": {"nqn": %[1]q, "namespace": {"bdev_name": "m", "uuid": %[3]q}}},
    {"method": "nvmf_subsystem_add_listener", "params": {"nqn": %[1]q,
      "listen_address": {"trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": "%[4]d"}}}]}]}`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

type target struct {
	*os.Process
	options nvmehost.Options
	socket  string
}

// startTarget runs SPDK's stock target, so that the host is checked against code that is not Orlop's.
func startTarget(t *testing.T) *target {
	t.Helper()
	spdk, err := exec.Command("../../hack/setup/spdk.sh").Output()
	must(t, err)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	address := listener.Addr().(*net.TCPAddr)
	must(t, listener.Close())

	dir := t.TempDir()
	config := fmt.Appendf(nil, targetConfig, nqn, hostNQN, namespaceUUID, address.Port)
	must(t, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	command := exec.Command(filepath.Join(strings.TrimSpace(string(spdk)), "build/bin/nvmf_tgt"),
		"--no-huge", "-s", "512", "--no-pci", "--disable-cpumask-locks", "--interrupt-mode",
		"--num-trace-entries", "0", "-r", filepath.Join(dir, "rpc.sock"), "-c", filepath.Join(dir, "config.json"))
	command.Stdout, command.Stderr = t.Output(), t.Output()
	must(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})

	options := nvmehost.Options{Address: address.String(), NQN: nqn, HostNQN: hostNQN}
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		c, err := nvmehost.Connect(options)
		if err == nil {
			c.Close()
			return &target{command.Process, options, filepath.Join(dir, "rpc.sock")}
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func connect(t *testing.T, options nvmehost.Options) *nvmehost.Controller {
	t.Helper()
	c, err := nvmehost.Connect(options)
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func random(seed byte, length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func expect(c interface{ Read(int64, []byte) error }, offset int64, want []byte) error {
	got := random(0xff, len(want))
	if err := c.Read(offset, got); err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return fmt.Errorf("the %d bytes at %d differ", len(want), offset)
	}
	return nil
}

func TestIdentify(t *testing.T) {
	options := startTarget(t).options
	c := connect(t, options)
	if c.Size != size || c.SectorSize != 512 || c.UUID.String() != namespaceUUID ||
		c.Serial != "S1" || c.Model != "M1" || !c.CanDeallocate || !c.CanWriteZeroes {
		t.Fatalf("got %+v", c.Identity)
	}
}

func TestTransfers(t *testing.T) {
	options := startTarget(t).options
	c := connect(t, options)

	// In the capsule, after an R2T, and in several commands.
	for i, length := range []int{512, 4096, 4608, 128 << 10, 1<<20 + 512} {
		data := random(byte(i), length)
		must(t, c.Write(1536, data))
		must(t, c.Flush())
		must(t, expect(c, 1536, data))
	}

	data := random(9, 1<<20)
	must(t, c.Write(0, data))
	must(t, c.WriteZeroes(512, 8192))
	must(t, c.Deallocate(65536, 4608))
	clear(data[512:][:8192])
	clear(data[65536:][:4608])
	must(t, expect(c, 0, data))

	must(t, c.Write(size-1<<20, data))
	must(t, c.WriteZeroes(0, size))
	must(t, expect(c, size-1<<20, make([]byte, 1<<20)))

	var group errgroup.Group
	for i := range 250 {
		group.Go(func() error {
			data := random(byte(i), 512*(i+1))
			return errors.Join(c.Write(int64(i)<<17, data), expect(c, int64(i)<<17, data))
		})
	}
	must(t, group.Wait())
}

func TestErrors(t *testing.T) {
	target := startTarget(t)
	options := target.options
	c := connect(t, options)
	sector := make([]byte, 512)
	wantError(t, c.Read(size, sector), nvmehost.LBAOutOfRange)
	wantError(t, c.Write(size, sector), nvmehost.LBAOutOfRange)
	must(t, c.Read(0, sector))

	_, err := nvmehost.Connect(nvmehost.Options{Address: options.Address, NQN: nqn, HostNQN: hostNQN + "2"})
	wantError(t, err, nvmehost.ConnectInvalidHost)
	_, err = nvmehost.Connect(nvmehost.Options{Address: options.Address, NQN: nqn + "2", HostNQN: hostNQN})
	wantError(t, err, nvmehost.ConnectInvalidParameters)

	options.Timeout = 2 * time.Second
	impatient := connect(t, options)
	must(t, target.Signal(syscall.SIGSTOP))
	time.Sleep(100 * time.Millisecond)
	waiting := make(chan error)
	go func() { waiting <- c.Flush() }()
	wantError(t, impatient.Read(0, sector), nvmehost.ErrTimeout)
	must(t, target.Kill())
	wantError(t, <-waiting, nvmehost.ErrDisconnected)
	wantError(t, c.Flush(), nvmehost.ErrDisconnected)
}
