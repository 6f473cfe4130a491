package local_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"orlop.io/orlop/e2e/nvmehost"
)

func hasState(host *nvmehost.Controller, want nvmehost.ANAState) error {
	state, err := host.ANAState()
	if err == nil && state != want {
		return fmt.Errorf("the path's ANA state is %d, not %d", state, want)
	}
	return err
}

func (c *cluster) testToken(t *testing.T) {
	v := c.volume(t, "token", "1Mi")
	holder, data := v.connect(t, 2), randomBytes(1, blockSize)
	must(t, hasState(holder, nvmehost.Optimized))
	must(t, holder.Write(0, data))
	for _, node := range []int{1, 3} {
		standby := v.connect(t, node)
		must(t, hasState(standby, nvmehost.Inaccessible))
		wantError(t, standby.Write(0, randomBytes(2, blockSize)), nvmehost.PathInaccessible)
		wantError(t, standby.Read(0, make([]byte, blockSize)), nvmehost.PathInaccessible)
		standby.Close()
	}

	successor := v.connect(t, 2)
	must(t, expect(0, data, successor))
	if err := holder.Write(0, randomBytes(3, blockSize)); !nvmehost.Retryable(err) {
		t.Fatalf("a controller that was replaced at its gateway answered a write with %v", err)
	}

	// This host learns of its turn only from an event.
	others := v.multipath(t, 1, 3)
	done := make(chan error, 1)
	go func() { done <- others.Write(blockSize, data) }()
	wantNone(t, done, 300*time.Millisecond)
	began := time.Now()
	successor.Close()
	must(t, <-done)
	t.Logf("another path served %d ms after the holder disconnected", time.Since(began).Milliseconds())
	awaitHolder(t, others)
	must(t, errors.Join(expect(0, data, others), expect(blockSize, data, others)))
	c.do(t, "delete", "token")
}

// testEachPathAlone leaves no time between one path's end and the next one's first command.
func (c *cluster) testEachPathAlone(t *testing.T) {
	v := c.volume(t, "turns", "1Mi")
	data, began := make([]byte, blockSize), time.Now()
	const rounds = 10
	var turn byte
	for range rounds {
		v.onEachPath(t, func(host disk) error {
			if err := expect(0, data, host); err != nil {
				return err
			}
			turn++
			data = randomBytes(turn, blockSize)
			return host.Write(0, data)
		})
	}
	t.Logf("a connection, a read and a write took %d ms", time.Since(began).Milliseconds()/int64(turn))
	c.do(t, "delete", "turns")
}

// testLateWrite leaves writes in a frozen gateway's socket, from a host that never gives them up.
func (c *cluster) testLateWrite(t *testing.T) {
	v := c.volume(t, "late", "32Mi")
	first, late, later := randomBytes(1, blockSize), randomBytes(2, blockSize), randomBytes(3, blockSize)
	holder := v.connect(t, 1)
	for done, i := writeStripes(holder, first), 0; i < cap(done); i++ {
		must(t, <-done)
	}
	others := v.multipath(t, 2, 3)

	began := time.Now()
	thaw := c.freeze(t, "node-1/engine")
	left := writeStripes(holder, late)
	for done, i := writeStripes(others, later), 0; i < cap(done); i++ {
		must(t, <-done)
	}
	t.Logf("another path took the later writes %.2f s after the freeze", time.Since(began).Seconds())
	thaw()
	for range cap(left) {
		if err := <-left; !nvmehost.Retryable(err) {
			t.Errorf("a write that was left in the socket ended with %v", err)
		}
	}
	must(t, expectStripes(others, later))
	c.awaitHealthy(t)
	holder.Close()
	others.Close()
	v.onEachPath(t, func(host disk) error { return expectStripes(host, later) })
	c.do(t, "delete", "late")
}

// testForcedDetach gives the old host no token, so only the fence can stop its writes. Its gateway's agent
// stays frozen, so the gateway is not told of the detach from there.
func (c *cluster) testForcedDetach(t *testing.T) {
	first, late, later := randomBytes(1, blockSize), randomBytes(2, blockSize), randomBytes(3, blockSize)
	old := c.anyPathVolume(t, "forced", "32Mi").connect(t, 1)
	for done, i := writeStripes(old, first), 0; i < cap(done); i++ {
		must(t, <-done)
	}

	thawAgent, thawEngine := c.freeze(t, "node-1/agent"), c.freeze(t, "node-1/engine")
	left := writeStripes(old, late)
	v := c.volume(t, "forced", "32Mi")
	next := v.connect(t, 2)
	for done, i := writeStripes(next, later), 0; i < cap(done); i++ {
		must(t, <-done)
	}
	thawEngine()
	for range cap(left) {
		if err := <-left; err == nil || errors.Is(err, nvmehost.ErrTimeout) {
			t.Errorf("a write of the detached host ended with %v", err)
		}
	}
	thawAgent()
	c.awaitHealthy(t)
	old.Close()
	next.Close()
	v.onEachPath(t, func(host disk) error { return expectStripes(host, later) })
	c.do(t, "delete", "forced")
}
