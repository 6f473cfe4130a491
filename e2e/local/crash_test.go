package local_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"syscall"
	"testing"
	"time"

	"orlop.io/orlop/e2e/nvmehost"
	"orlop.io/orlop/node-agent/enginepb"
)

var crashes = flag.Int("crashes", 6, "how often TestCrashes crashes engines")

// errDamaged is an engine's own finding that it has lost what it acknowledged.
var errDamaged = errors.New("damaged store")

func TestCrashes(t *testing.T) {
	must(t, crashRepeatedly(t, "forgetful", *crashes))
}

// TestCrashesWithoutAFlush shows that TestCrashes can fail.
func TestCrashesWithoutAFlush(t *testing.T) {
	for _, drives := range []string{"forgetful-no-log-flush", "forgetful-no-store-flush"} {
		t.Run(drives, func(t *testing.T) {
			err := crashRepeatedly(t, drives, 100)
			if !errors.Is(err, errWrongData) && !errors.Is(err, errDamaged) && !errors.Is(err, nvmehost.UnrecoveredReadError) {
				t.Fatalf("got %v, want a sign of lost data", err)
			}
			t.Logf("caught: %v", err)
		})
	}
}

// crashRepeatedly reads every block from every copy after each crash. The drives forget what was
// not made durable. They are small and over half full, so that crashes also meet destage,
// checkpoints and the cleaner.
func crashRepeatedly(t *testing.T, drives string, count int) error {
	const size = smallCapacity * 6 / 10 / mib * mib
	c := newCluster(t, memoryDir(t), leastMemory, "ORLOP_TEST_DRIVES="+drives).up(t, smallDrives...)
	v := c.anyPathVolume(t, "crash", strconv.Itoa(size))
	m := newModel(size)
	hosts := v.connectAll(t)
	if err := m.fill(hosts[0]); err != nil {
		return err
	}

	crashing := everyday
	crashing.crashes = true
	random, began := newRandom(), time.Now()
	var written, unanswered int64
	for i := range count {
		victims := random.Perm(3)[:3-i%3]
		for j := range victims {
			victims[j]++
		}
		l := m.startLoad(t, crashing, hosts...)
		err := l.await(int64(8+random.IntN(112)) * mib)
		if err == nil {
			err = c.crash(t, victims, random)
		}
		if err == nil {
			err = l.stop()
		}
		closeAll(hosts)
		if err == nil {
			hosts = v.connectAll(t)
			err = m.verify(hosts...)
		}
		if err != nil {
			return fmt.Errorf("seed %d, crash %d, of nodes %v: %w", *seed, i+1, victims, errors.Join(err, c.damage()))
		}
		written, unanswered = written+l.written.Load(), unanswered+l.unanswered.Load()
	}
	t.Logf("%d crashes in %.0f s cut off %d commands; %d MiB were written to %d MiB of drives a node",
		count, time.Since(began).Seconds(), unanswered, written/mib, smallCapacity/mib)
	if unanswered == 0 {
		return errors.New("no crash met a command in flight")
	}

	// Reference counts must have come through as well.
	c.do(t, "delete", "crash")
	if left := c.usage(t); left != (usage{}) {
		return fmt.Errorf("%+v is left with no volumes", left)
	}
	return c.damage()
}

// crash kills engines at one moment, sometimes again while they recover, and waits until all are in sync.
func (c *cluster) crash(t *testing.T, victims []int, random *rand.Rand) error {
	t.Helper()
	for _, node := range victims {
		c.signal(t, nodeName(node)+"/engine", syscall.SIGKILL)
	}
	c.each(t, "kill", victims...)
	if random.IntN(4) == 0 {
		c.crashInRecovery(t, victims[0], time.Duration(random.IntN(100))*time.Millisecond)
	}
	c.each(t, "start", victims...)

	var damage error
	eventually(t, func() error {
		if damage = c.damage(); damage != nil {
			return nil
		}
		return c.healthy(t)
	})
	return damage
}

func (c *cluster) crashInRecovery(t *testing.T, node int, delay time.Duration) {
	t.Helper()
	start := c.command("start", strconv.Itoa(node), "--dir", c.dir)
	must(t, start.Start())
	eventually(t, func() error {
		status, err := c.status(node)
		if err == nil && status.GetState() == enginepb.State_STATE_CLOSED {
			return errors.New("the engine has not begun to open its drives")
		}
		return err
	})
	time.Sleep(delay)
	c.signal(t, nodeName(node)+"/engine", syscall.SIGKILL)
	_ = start.Wait() // It fails if the engine dies before it serves.
}

func (c *cluster) damage() error {
	for node := 1; node <= 3; node++ {
		status, _ := c.status(node)
		if status.GetState() == enginepb.State_STATE_FAILED {
			return fmt.Errorf("%w on node %d: %s", errDamaged, node, status.GetError())
		}
		if blocks := status.GetPool().GetDamagedBlocks(); blocks > 0 {
			return fmt.Errorf("%w on node %d: %d blocks failed their checksum", errDamaged, node, blocks)
		}
		for _, shards := range status.GetMaps() {
			if shards.GetDiverged() > 0 {
				return fmt.Errorf("%w: node %d leads %d diverged shards", errDamaged, node, shards.GetDiverged())
			}
		}
	}
	return nil
}
