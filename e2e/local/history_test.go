package local_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sync/errgroup"
)

// registerCount is small, so that reads and writes of one block often meet.
const registerCount = 12

// access is a read, or the write of a value. A register's values rise, and start at zero.
type access struct {
	write bool
	value uint64
}

// registers are blocks in different stripes. Each has one writer, since a host's retry may rightly
// land a second time, after another's write. Every path has a reader for each.
type registers struct {
	began time.Time
	// Commands hold this for reading, so that a check finds none in flight.
	running  sync.RWMutex
	stopping atomic.Bool
	clients  errgroup.Group

	mu      sync.Mutex
	history [registerCount][]porcupine.Operation
	initial [registerCount]uint64
	failure error
}

func startRegisters(t *testing.T, hosts ...disk) *registers {
	r := &registers{began: time.Now()}
	t.Cleanup(func() { r.stopping.Store(true) })
	for register := range registerCount {
		var value uint64
		r.repeat(register, func(block []byte) (access, error) {
			value++
			renderRegister(register, value, block)
			return access{true, value}, hosts[register%len(hosts)].Write(int64(register)*mib, block)
		})
		for _, host := range hosts {
			want := make([]byte, blockSize)
			r.repeat(register, func(block []byte) (access, error) {
				err := host.Read(int64(register)*mib, block)
				value := binary.LittleEndian.Uint64(block)
				if renderRegister(register, value, want); err == nil && !bytes.Equal(block, want) {
					err = fmt.Errorf("%w: the block that starts with value %d is torn or another's", errWrongData, value)
				}
				return access{false, value}, err
			})
		}
	}
	return r
}

func renderRegister(register int, value uint64, block []byte) {
	wholeBlock(stamp(2 * value * uint64(register+1))).render(block)
	binary.LittleEndian.PutUint64(block, value)
}

func (r *registers) repeat(register int, command func(block []byte) (access, error)) {
	random, block := newRandom(), make([]byte, blockSize)
	r.clients.Go(func() (err error) {
		for err == nil && !r.stopping.Load() {
			time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
			r.running.RLock()
			call := time.Since(r.began)
			var done access
			done, err = command(block)
			operation := porcupine.Operation{Input: done, Call: int64(call), Return: int64(time.Since(r.began))}
			r.mu.Lock()
			if r.history[register] = append(r.history[register], operation); err != nil {
				r.failure = fmt.Errorf("register %d: %w", register, err)
			}
			r.mu.Unlock()
			r.running.RUnlock()
		}
		return err
	})
}

// check waits for the commands in flight, and then checks and forgets the history, which keeps a long
// run's memory bounded. It returns the number of commands.
func (r *registers) check() (count int, err error) {
	r.running.Lock()
	histories, failure := r.history, r.failure
	clear(r.history[:])
	r.running.Unlock()
	if failure != nil {
		return 0, failure
	}
	for register, history := range histories {
		if !linearizable(r.initial[register], history) {
			return 0, fmt.Errorf("register %d started at %d, and this is not linearizable: %+v", register, r.initial[register], history)
		}
		for _, operation := range history {
			r.initial[register] = max(r.initial[register], operation.Input.(access).value)
		}
		count += len(history)
	}
	return count, nil
}

func (r *registers) stop() error {
	r.stopping.Store(true)
	if err := r.clients.Wait(); err != nil {
		return err
	}
	_, err := r.check()
	return err
}

func linearizable(initial uint64, history []porcupine.Operation) bool {
	return porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return initial },
		Step: func(state, input, _ any) (bool, any) {
			done := input.(access)
			return done.write || done.value == state, done.value
		},
	}, history)
}

func TestHistoryCheckCatchesStaleReads(t *testing.T) {
	write := porcupine.Operation{Input: access{true, 2}, Call: 10, Return: 50}
	read := func(value uint64, at int64) porcupine.Operation {
		return porcupine.Operation{Input: access{false, value}, Call: at, Return: at + 5}
	}
	wantEqual(t, "old, then new", linearizable(1, []porcupine.Operation{write, read(1, 20), read(2, 30)}), true)
	wantEqual(t, "new, then old", linearizable(1, []porcupine.Operation{write, read(2, 20), read(1, 30)}), false)
	wantEqual(t, "old after the write", linearizable(1, []porcupine.Operation{write, read(1, 60)}), false)
}
