package local_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"orlop.io/orlop/e2e/nvmehost"
)

var (
	seed    = flag.Uint64("seed", 1, "picks the load's commands and the crashes")
	streams atomic.Uint64
)

// newRandom gives a stream that no one else in this run has.
func newRandom() *rand.Rand { return rand.New(rand.NewPCG(*seed, streams.Add(1))) }

// mix is a load's make-up, in percent. What is left over is writes of whole blocks.
type mix struct {
	reads, trims, partialWrites int
	// Of the blocks that are written.
	duplicates, compressible int
	// A command covers from one to this many blocks.
	maxBlocks int
	// Whether each partial write is one sector.
	singleSectors bool
	// Whether a path may go away.
	crashes bool
}

var everyday = mix{reads: 25, trims: 2, partialWrites: 10, duplicates: 15, compressible: 30, maxBlocks: 8}

// load sends random commands through several hosts at once, and checks every read.
type load struct {
	mix
	model *model

	commands, written, unanswered atomic.Int64
	stopping, failed              atomic.Bool
	workers                       errgroup.Group
	// In nanoseconds.
	slowest atomic.Int64
}

func (m *model) startLoad(t *testing.T, mix mix, hosts ...disk) *load {
	const depth = 48
	l := &load{mix: mix, model: m}
	t.Cleanup(func() { l.stopping.Store(true) })
	for i := range depth {
		random := newRandom()
		l.workers.Go(func() error {
			buffer := make([]byte, mix.maxBlocks*blockSize)
			for !l.stopping.Load() {
				began := time.Now()
				err := l.step(hosts[i%len(hosts)], random, buffer)
				l.note(time.Since(began))
				if mix.crashes && nvmehost.Retryable(err) {
					l.unanswered.Add(1)
					return nil
				} else if err != nil {
					l.failed.Store(true)
					return fmt.Errorf("host %d of %d: %w", i%len(hosts)+1, len(hosts), err)
				}
			}
			return nil
		})
	}
	return l
}

func (l *load) note(took time.Duration) {
	for slowest := l.slowest.Load(); int64(took) > slowest && !l.slowest.CompareAndSwap(slowest, int64(took)); {
		slowest = l.slowest.Load()
	}
}

// longestPause is the slowest command's time, with its retries.
func (l *load) longestPause() time.Duration { return time.Duration(l.slowest.Load()) }

// stop waits for the commands in flight.
func (l *load) stop() error {
	l.stopping.Store(true)
	return l.workers.Wait()
}

// await returns once this many more bytes have been written.
func (l *load) await(bytes int64) error {
	last, moved := l.written.Load(), time.Now()
	for goal := last + bytes; last < goal; time.Sleep(time.Millisecond) {
		if now := l.written.Load(); now > last {
			last, moved = now, time.Now()
		}
		if l.failed.Load() {
			return l.stop()
		} else if time.Since(moved) > patience {
			return fmt.Errorf("no write has finished for %v", patience)
		}
	}
	return nil
}

func (l *load) step(host disk, random *rand.Rand, buffer []byte) error {
	m := l.model
	first := random.IntN(len(m.blocks))
	count := min(1+random.IntN(l.maxBlocks), len(m.blocks)-first)
	if !m.claim(first, count) {
		return nil
	}
	defer m.release(first, count)
	defer l.commands.Add(1)
	offset, buffer := int64(first)*blockSize, buffer[:count*blockSize]

	switch roll := random.IntN(100); {
	case roll < l.reads:
		if err := host.Read(offset, buffer); err != nil {
			return err
		}
		return m.check(first, buffer)
	case roll < l.reads+l.trims:
		zero := host.Deallocate
		if random.IntN(2) == 0 {
			zero = host.WriteZeroes
		}
		err := zero(offset, int64(len(buffer)))
		for i := range count {
			m.record(first+i, version{}, err)
		}
		return err
	case roll < l.reads+l.trims+l.partialWrites && len(m.blocks[first]) == 1:
		from := random.IntN(sectorsPerBlock)
		to := from + 1 + random.IntN(sectorsPerBlock-from)
		if l.singleSectors {
			to = from + 1
		}
		v, s := m.blocks[first][0], l.stamp(random)
		for i := from; i < to; i++ {
			v[i] = s
		}
		v.render(buffer)
		err := host.Write(offset+int64(from)*sectorSize, buffer[from*sectorSize:to*sectorSize])
		m.record(first, v, err)
		return err
	}
	err := m.store(host, first, buffer, func() stamp { return l.stamp(random) })
	if err == nil {
		l.written.Add(int64(len(buffer)))
	}
	return err
}

func (l *load) stamp(random *rand.Rand) stamp {
	const distinctDuplicates = 2000
	switch {
	case random.IntN(100) < l.duplicates:
		return stamp(random.IntN(distinctDuplicates))
	case random.IntN(100) < l.compressible:
		return stamp(random.Uint64() | 1)
	}
	return stamp(random.Uint64() &^ 1)
}

// underLoad does something while I/O goes on through every path of a new volume. No command may fail.
func (c *cluster) underLoad(t *testing.T, disturb func(v target, l *load)) {
	t.Helper()
	v := c.anyPathVolume(t, "load", "32Mi")
	hosts := v.connectAll(t)
	m := newModel(32 * mib)
	l := m.startLoad(t, everyday, hosts...)
	must(t, l.await(4*mib))
	disturb(v, l)
	must(t, l.await(4*mib))
	must(t, l.stop())
	must(t, m.verify(hosts...))
	t.Logf("%d commands, none failed", l.commands.Load())
	closeAll(hosts)
	c.do(t, "delete", "load")
}
