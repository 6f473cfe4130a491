package local_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"orlop.io/orlop/e2e/nvmehost"
)

// The lines of an engine's log.
const (
	conversionBegins = "Converting the store"
	conversionEnds   = "Converted the store"
)

// oldCluster is a folder that the last release's programs fill, in drive format 1.
type oldCluster struct {
	*cluster
	// The last release's hack/local.
	program string
	// What each volume holds, but for the filler and the snapshot.
	volumes  map[string][]byte
	snapshot []byte
	// Nil unless the pool was filled.
	filler *model
}

func TestFaultConversion(t *testing.T) {
	setUp := exec.Command(inCheckout("hack/setup/previous.sh"))
	setUp.Stderr = os.Stderr
	checkout, err := setUp.Output()
	must(t, err)
	start := func(t *testing.T, nodes string) *oldCluster {
		c := &oldCluster{
			cluster: newCluster(t, memoryDir(t), leastMemory), volumes: map[string][]byte{},
			program: filepath.Join(strings.TrimSpace(string(checkout)), "hack/local"),
		}
		c.old(t, "up", "--nodes", nodes, "--cache", "256Mi", "--capacity", strconv.Itoa(oldCapacity/2))
		c.writeEveryKind(t)
		return c
	}

	t.Run("ThreeNodes", func(t *testing.T) {
		c := start(t, "3")
		c.killWithWritesInTheLog(t)
		c.up(t)
		c.checkConverted(t)
	})

	// With one node, no other copy can cover for a fault.
	t.Run("KillsAt85Percent", func(t *testing.T) {
		c := start(t, "1")
		must(t, c.fill(t, oldCapacity*85/100))
		c.killWithWritesInTheLog(t)
		c.killWhileConverting(t, "slow", 0)
		if c.logged(1, conversionEnds) > 0 {
			t.Fatal("the first kill came after the conversion")
		}
		for delay := 5 * time.Millisecond; c.logged(1, conversionEnds) == 0; delay *= 2 {
			if !c.killWhileConverting(t, "forgetful", delay) {
				break
			}
		}
		t.Logf("the conversion began %d times", c.logged(1, conversionBegins))
		c.up(t)
		c.checkConverted(t)
	})

	t.Run("FullPool", func(t *testing.T) {
		c := start(t, "1")
		wantError(t, c.fill(t, oldCapacity), nvmehost.CapacityExceeded)
		c.old(t, "down")
		_, err := c.try("up")
		if err == nil {
			c.checkConverted(t)
			return
		}
		t.Log(err)
		must(t, mentions(err.Error(), "cannot be converted", "room", "add a capacity drive"))
		c.old(t, "up")
		c.verify(t, c.oldVolume)
	})
}

// oldCapacity is each node's.
const oldCapacity = gib

// old runs one of the last release's commands.
func (c *oldCluster) old(t *testing.T, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.Command(c.program, slices.Concat(args, []string{"--dir", c.dir})...)
	command.Env, command.Stderr = append(os.Environ(), c.env...), &stderr
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("the last release's hack/local %q: %v: %s", args, err, &stderr)
	}
	return stdout
}

func (c *oldCluster) oldVolume(t *testing.T, name, size string, parameters ...string) (v target) {
	t.Helper()
	must(t, json.Unmarshal(c.old(t, slices.Concat([]string{"volume", name, size, "--any-path"}, parameters)...), &v))
	return v
}

func (c *oldCluster) oldUsage(t *testing.T) (u usage) {
	t.Helper()
	must(t, json.Unmarshal(c.old(t, "usage"), &u))
	return u
}

const oldVolumeBytes = 8 * mib

// writeEveryKind makes shared, dense, pinned, snapshotted and cloned data, with overwrites and trims.
func (c *oldCluster) writeEveryKind(t *testing.T) {
	hosts, random := map[string]disk{}, newRandom()
	add := func(name string, data []byte, parameters ...string) {
		hosts[name] = c.oldVolume(t, name, strconv.Itoa(oldVolumeBytes), parameters...).connect(t, 1)
		c.volumes[name] = data
	}
	add("plain", randomBytes(1, oldVolumeBytes))
	add("shared", randomBytes(1, oldVolumeBytes))
	add("dense", logLines(oldVolumeBytes), "compression=dense")
	add("pinned", randomBytes(2, oldVolumeBytes), "replicationFactor=1")
	for name, data := range c.volumes {
		must(t, write(hosts[name], 0, data))
	}
	c.oldUsage(t)

	c.snapshot = slices.Clone(c.volumes["plain"])
	c.old(t, "snapshot", "plain", "snapshot")
	add("clone", slices.Clone(c.snapshot), "from=plain")
	for range 3 {
		for _, name := range slices.Sorted(maps.Keys(hosts)) {
			for i := range 40 {
				first, count := random.IntN(oldVolumeBytes/blockSize-8), 1+random.IntN(8)
				piece := c.volumes[name][first*blockSize:][:count*blockSize]
				if i%4 == 0 {
					clear(piece)
					must(t, hosts[name].Deallocate(int64(first)*blockSize, int64(len(piece))))
				} else {
					copy(piece, randomBytes(byte(random.Uint32()), len(piece)))
					must(t, hosts[name].Write(int64(first)*blockSize, piece))
				}
			}
		}
		c.oldUsage(t)
	}
	closeAll(slices.Collect(maps.Values(hosts)))
}

// fill writes until the pool stores this much. It gives up when a write is refused with nothing left to reclaim.
func (c *oldCluster) fill(t *testing.T, stored int64) error {
	host, random, buffer := c.oldVolume(t, "filler", strconv.Itoa(oldCapacity)).connect(t, 1), newRandom(), make([]byte, pieceSize)
	defer host.Close()
	c.filler = newModel(oldCapacity)
	pieces := int((stored-c.oldUsage(t).StoredBytes)/pieceSize) + 1
	for piece, refusals := 0, 0; piece < pieces; {
		err := c.filler.store(host, piece*blocksPerPiece, buffer, func() stamp { return stamp(random.Uint64() &^ 1) })
		if err == nil {
			piece++
			continue
		}
		t.Logf("a write was refused with %d%% stored", 100*c.oldUsage(t).StoredBytes/oldCapacity)
		if refusals++; refusals == 3 || !errors.Is(err, nvmehost.CapacityExceeded) {
			return err
		}
	}
	if got := c.oldUsage(t).StoredBytes; got < stored {
		t.Fatalf("the pool stores %d bytes, and should store %d", got, stored)
	}
	return nil
}

// killWithWritesInTheLog stops the cluster before it has destaged a last write to each volume.
func (c *oldCluster) killWithWritesInTheLog(t *testing.T) {
	hosts := map[string]disk{}
	for name := range c.volumes {
		hosts[name] = c.oldVolume(t, name, strconv.Itoa(oldVolumeBytes)).connect(t, 1)
	}
	var last []byte
	for name, host := range hosts {
		last = c.volumes[name][mib:][:pieceSize]
		wholeBlock(stamp(newRandom().Uint64() &^ 1)).render(last)
		must(t, host.Write(mib, last))
	}
	for _, node := range c.nodes() {
		c.signal(t, nodeName(node)+"/engine", syscall.SIGKILL)
	}
	c.old(t, "down")
	for drive, want := range map[string]bool{"cache.img": true, "capacity-0.img": false, "capacity-1.img": false} {
		content, err := os.ReadFile(c.path(nodeName(1), drive))
		must(t, err)
		wantEqual(t, "the last write is on "+drive, bytes.Contains(content, last[:64]), want)
	}
}

// logged counts a line in all that a node's engines have logged.
func (c *oldCluster) logged(node int, line string) int {
	log, _ := os.ReadFile(c.path(nodeName(node), "engine.log"))
	return bytes.Count(log, []byte(line))
}

// killWhileConverting starts the cluster, and stops it this long into the conversion. It returns false if none began.
func (c *oldCluster) killWhileConverting(t *testing.T, drives string, delay time.Duration) bool {
	begun, ended := c.logged(1, conversionBegins), make(chan error, 1)
	up := c.command("up", "--dir", c.dir)
	up.Env = append(up.Env, "ORLOP_TEST_DRIVES="+drives)
	must(t, up.Start())
	go func() { ended <- up.Wait() }()
	defer c.do(t, "down")
	for c.logged(1, conversionBegins) == begun {
		select {
		case err := <-ended:
			must(t, err)
			return false
		case <-time.After(time.Millisecond):
		}
	}
	time.Sleep(delay)
	c.signal(t, nodeName(1)+"/engine", syscall.SIGKILL)
	<-ended // It fails if the engine dies before it serves.
	return true
}

// verify reads every volume through every node.
func (c *oldCluster) verify(t *testing.T, volume func(t *testing.T, name, size string, parameters ...string) target) {
	t.Helper()
	for name, data := range c.volumes {
		volume(t, name, strconv.Itoa(oldVolumeBytes)).onEachPath(t, func(host disk) error { return expect(0, data, host) })
	}
	if c.filler != nil {
		volume(t, "filler", strconv.Itoa(oldCapacity)).onEachPath(t, func(host disk) error { return c.filler.verify(host) })
	}
}

func (c *oldCluster) checkConverted(t *testing.T) {
	c.verify(t, c.anyPathVolume)
	c.scrub(t)
	must(t, c.damage())
	for _, node := range c.nodes() {
		status, err := c.status(node)
		must(t, err)
		for _, shards := range status.GetMaps() {
			wantEqual(t, "the bytes that "+nodeName(node)+" had to fetch", shards.GetFetchedBytes(), 0)
		}
		label, err := os.Open(c.path(nodeName(node), "cache.img"))
		must(t, err)
		version := make([]byte, 1)
		_, err = label.ReadAt(version, int64(len("ORLOPDRV")))
		must(t, errors.Join(err, label.Close()))
		wantEqual(t, "the drive format", version[0], 2)
	}

	// The store goes on: it frees, takes writes, and restores the old snapshot.
	if c.filler != nil {
		c.do(t, "delete", "filler")
		c.filler = nil
	}
	c.volumes["plain"] = randomBytes(3, oldVolumeBytes)
	must(t, write(c.anyPathVolume(t, "plain", strconv.Itoa(oldVolumeBytes)).connect(t, 1), 0, c.volumes["plain"]))
	c.anyPathVolume(t, "restored", strconv.Itoa(oldVolumeBytes), "from=snapshot")
	c.volumes["restored"] = c.snapshot
	c.usage(t)
	c.do(t, "down")
	c.up(t)
	c.verify(t, c.anyPathVolume)

	// Reference counts must have come through as well.
	for _, name := range append(slices.Sorted(maps.Keys(c.volumes)), "snapshot") {
		c.do(t, "delete", name)
	}
	wantEqual(t, "usage with no volumes", c.usage(t), usage{})
}
