package nvmehost_test

import (
	"encoding/json"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"orlop.io/orlop/e2e/nvmehost"
)

// listener calls one of the target's methods on its listener.
func (s *target) listener(t *testing.T, method, anaState string) {
	t.Helper()
	ip, port, err := net.SplitHostPort(s.options.Address)
	must(t, err)
	params := map[string]any{
		"nqn": nqn, "listen_address": map[string]string{"trtype": "TCP", "adrfam": "IPv4", "traddr": ip, "trsvcid": port},
	}
	if anaState != "" {
		params["ana_state"] = anaState
	}
	conn, err := net.Dial("unix", s.socket)
	must(t, err)
	defer func() { must(t, conn.Close()) }()
	must(t, json.NewEncoder(conn).Encode(map[string]any{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
	var answer struct{ Error any }
	must(t, json.NewDecoder(conn).Decode(&answer))
	if answer.Error != nil {
		t.Fatalf("%s: %v", method, answer.Error)
	}
}

func (s *target) setANA(t *testing.T, state string) {
	t.Helper()
	s.listener(t, "nvmf_subsystem_listener_set_ana_state", state)
}

func multipath(t *testing.T, paths ...nvmehost.Options) *nvmehost.Multipath {
	t.Helper()
	m, err := nvmehost.ConnectMultipath(paths...)
	must(t, err)
	t.Cleanup(m.Close)
	return m
}

func awaitStates(t *testing.T, m *nvmehost.Multipath, want ...nvmehost.ANAState) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !slices.Equal(m.States(), want); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the states are %v, want %v", m.States(), want)
		}
	}
}

// The two targets share no data, which shows the path that a write took.
func TestMultipathFollowsANA(t *testing.T) {
	a, b := startTarget(t), startTarget(t)
	a.setANA(t, "inaccessible")
	m := multipath(t, a.options, b.options)
	awaitStates(t, m, nvmehost.Inaccessible, nvmehost.Optimized)
	must(t, m.Write(0, random(1, 4096)))
	must(t, expect(connect(t, b.options), 0, random(1, 4096)))

	b.setANA(t, "inaccessible")
	written := make(chan error, 1)
	go func() { written <- m.Write(0, random(2, 4096)) }()
	awaitStates(t, m, nvmehost.Inaccessible, nvmehost.Inaccessible)
	if len(written) > 0 {
		t.Fatalf("a write with no path ended with %v", <-written)
	}
	a.setANA(t, "optimized")
	must(t, <-written)
	must(t, expect(connect(t, a.options), 0, random(2, 4096)))
	wantError(t, m.Read(size, make([]byte, 512)), nvmehost.LBAOutOfRange)

	// A second event on one controller needs the first one's log to have been read.
	b.setANA(t, "non_optimized")
	awaitStates(t, m, nvmehost.Optimized, nvmehost.NonOptimized)
	a.listener(t, "nvmf_subsystem_remove_listener", "")
	awaitStates(t, m, 0, nvmehost.NonOptimized)
	must(t, expect(m, 0, random(1, 4096)))
	a.listener(t, "nvmf_subsystem_add_listener", "")
	awaitStates(t, m, nvmehost.Optimized, nvmehost.NonOptimized)
	must(t, expect(m, 0, random(2, 4096)))
}

func TestMultipathLeavesASilentTarget(t *testing.T) {
	a, b := startTarget(t), startTarget(t)
	other := connect(t, b.options)
	keepAlive, timeout := a.options, a.options
	keepAlive.KeepAlive, timeout.Timeout = time.Second, time.Second
	for i, options := range []nvmehost.Options{keepAlive, timeout} {
		m := multipath(t, options, b.options)
		awaitStates(t, m, nvmehost.Optimized, nvmehost.Optimized)
		must(t, a.Signal(syscall.SIGSTOP))
		time.Sleep(100 * time.Millisecond)
		began := time.Now()
		must(t, m.Write(0, random(byte(i), 4096)))
		if took := time.Since(began); took < 500*time.Millisecond || took > 5*time.Second {
			t.Errorf("with %+v, the write took %v", options, took)
		}
		must(t, expect(other, 0, random(byte(i), 4096)))
		must(t, a.Signal(syscall.SIGCONT))
		awaitStates(t, m, nvmehost.Optimized, nvmehost.Optimized)
		m.Close()
		wantError(t, m.Flush(), nvmehost.ErrDisconnected)
	}
}
