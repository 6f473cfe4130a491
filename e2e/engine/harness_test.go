// Package engine_test runs bin/orlop-engine alone, with the test in the agent's place.
package engine_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"orlop.io/orlop/e2e/nvmehost"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
)

const (
	mib     = 1 << 20
	hostNQN = "nqn.2026-12.io.orlop:test-host"
)

type engine struct {
	*engineclient.Client
	t       *testing.T
	dir     string
	memory  int64
	open    *enginepb.Open
	process *exec.Cmd
	store   uint64
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func freeAddress(t *testing.T, ip string) string {
	listener, err := net.Listen("tcp", net.JoinHostPort(ip, "0"))
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().String()
}

// newEngine starts an engine with one blank drive, and does not open it.
func newEngine(t *testing.T, node, ip string, memory int64) *engine {
	dir := t.TempDir()
	drive := filepath.Join(dir, "drive")
	must(t, os.WriteFile(drive, nil, 0o600))
	must(t, os.Truncate(drive, 1024*mib))
	e := &engine{Client: engineclient.New(filepath.Join(dir, "s")), t: t, dir: dir, memory: memory, open: &enginepb.Open{
		Cluster: "7f1c2a9e-3d41-4b5a-8c6d-0e9f8a7b6c5d", Node: node, ClusterKey: []byte("the key of the test cluster"),
		PeerListen: freeAddress(t, ip), NvmeListen: freeAddress(t, ip),
		Drives: []*enginepb.DriveSpec{{Path: drive, Role: enginepb.Role_ROLE_CAPACITY, Blank: true}},
	}}
	t.Cleanup(e.Close)
	e.start()
	return e
}

func (e *engine) start() {
	var log bytes.Buffer
	process := exec.Command("../../bin/orlop-engine",
		"--socket", filepath.Join(e.dir, "s"), "--memory", strconv.FormatInt(e.memory, 10))
	process.Stderr = &log
	must(e.t, process.Start())
	e.process = process
	e.t.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
		if e.t.Failed() {
			e.t.Logf("node %s:\n%s", e.open.Node, &log)
		}
	})
	eventually(e.t, "the engine answers", func() bool {
		_, err := e.Status(e.t.Context())
		return err == nil
	})
}

func (e *engine) kill() {
	must(e.t, e.process.Process.Kill())
	_ = e.process.Wait()
}

func (e *engine) status() *enginepb.Status {
	status, err := e.Status(e.t.Context())
	must(e.t, err)
	return status
}

// tryOpen returns the status in which opening ended.
func (e *engine) tryOpen() *enginepb.Status {
	_, err := e.Open(e.t.Context(), e.open)
	must(e.t, err)
	eventually(e.t, "opening ends", func() bool { return e.status().State != enginepb.State_STATE_OPENING })
	return e.status()
}

func (e *engine) serve() {
	status := e.tryOpen()
	if status.State != enginepb.State_STATE_SERVING {
		e.t.Fatalf("the engine did not open: %s", status.Error)
	}
	e.store = status.Store
}

// apply returns when the engine's exports follow the catalog.
func (e *engine) apply(catalog *enginepb.Catalog) {
	_, err := e.Apply(e.t.Context(), catalog)
	must(e.t, err)
	eventually(e.t, "the exports follow", func() bool {
		revisions := map[uint64]uint64{}
		for _, volume := range e.status().Volumes {
			revisions[volume.Id] = volume.Revision
		}
		return !slices.ContainsFunc(catalog.Volumes, func(v *enginepb.Volume) bool { return revisions[v.Id] != v.Revision })
	})
}

func (e *engine) options(volume *enginepb.Volume) nvmehost.Options {
	return nvmehost.Options{Address: e.open.NvmeListen, NQN: "nqn.2026-12.io.orlop:" + volume.Name, HostNQN: hostNQN}
}

func (e *engine) connect(volume *enginepb.Volume) *nvmehost.Controller {
	host, err := nvmehost.Connect(e.options(volume))
	must(e.t, err)
	e.t.Cleanup(host.Close)
	return host
}

// proc returns what follows the prefix in one of the process's files.
func (e *engine) proc(file, prefix string) []string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", e.process.Process.Pid, file))
	must(e.t, err)
	_, rest, _ := strings.Cut(string(text), prefix)
	return strings.Fields(rest)
}

func (e *engine) requireWithinMemory() {
	peak, err := strconv.ParseInt(e.proc("status", "VmHWM:")[0], 10, 64)
	must(e.t, err)
	e.t.Logf("peak memory: %d of %d MiB", peak>>10, e.memory/mib)
	if peak<<10 > e.memory {
		e.t.Error("the engine took more memory than it was given")
	}
}

func (e *engine) requireIdle() {
	// The reactor is the main thread, and this is its time on a CPU.
	running := func() time.Duration {
		spent, err := time.ParseDuration(e.proc("schedstat", "")[0] + "ns")
		must(e.t, err)
		return spent
	}
	var share float64
	eventually(e.t, "the engine takes under 3% of a core", func() bool {
		before := running()
		time.Sleep(time.Second)
		share = (running() - before).Seconds()
		return share < 0.03
	})
	e.t.Logf("idle: %.2f%% of a core", 100*share)
}

// serving says which of an attachment's controllers serve.
type serving bool

const (
	tokenHolder serving = false
	anyPath     serving = true
)

// cluster serves volumes that have a copy on every node. The first node is every shard's primary.
// No one swaps the map, so no node is ever evicted.
func cluster(t *testing.T, ip string, memory int64, nodes, volumes int, paths serving) ([]*engine, []*enginepb.Volume) {
	var engines []*engine
	var stores []uint64
	var names []string
	shards := &enginepb.ShardMap{Id: uint32(nodes), Version: 1}
	plan := &enginepb.Plan{Map: shards.Id, Version: 1, MinCopies: uint32(nodes+1) / 2, FailureTimeoutMs: 3000}
	catalog := &enginepb.Catalog{Maps: []*enginepb.ShardMap{shards}, Plans: []*enginepb.Plan{plan}}
	for n := range nodes {
		e := newEngine(t, fmt.Sprint("node-", n+1), ip, memory)
		e.serve()
		engines, stores, names = append(engines, e), append(stores, e.store), append(names, e.open.Node)
		catalog.Peers = append(catalog.Peers, &enginepb.Peer{Store: e.store, Node: e.open.Node, Address: e.open.PeerListen})
	}
	shards.Active = stores
	for range 16 {
		shards.Shards = append(shards.Shards, &enginepb.Shard{Epoch: 1, Primary: stores[0], InSync: stores})
		plan.Shards = append(plan.Shards, &enginepb.Homes{Stores: stores})
	}
	for n := range volumes {
		name := fmt.Sprint("volume-", n)
		catalog.Volumes = append(catalog.Volumes, &enginepb.Volume{
			Id: uint64(256 + n), Revision: 1, Name: name, Uuid: uuid.NewString(), SizeBytes: 1024 * mib,
			SectorSize: 512, Map: uint32(nodes), AttachEpoch: 1,
			Attachments: []*enginepb.Attachment{{
				Epoch: 1, Nqn: "nqn.2026-12.io.orlop:" + name, HostNqn: hostNQN, Gateways: names, AnyPath: bool(paths),
			}},
		})
	}
	for _, e := range engines {
		e.apply(catalog)
	}
	return engines, catalog.Volumes
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func expect(host *nvmehost.Controller, offset int64, want []byte) error {
	got := make([]byte, len(want))
	if err := host.Read(offset, got); err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return fmt.Errorf("%d bytes at %d are not what was written", len(want), offset)
	}
	return nil
}

// roundTrip writes and reads back sizes on both sides of what fits in a capsule.
func roundTrip(host *nvmehost.Controller, offset int64) error {
	for _, size := range []int{512, 8192, 8704, 128 << 10} {
		data := noise(size)
		if err := host.Write(offset, data); err != nil {
			return err
		}
		if err := expect(host, offset, data); err != nil {
			return err
		}
	}
	return nil
}
