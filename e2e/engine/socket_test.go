package engine_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
)

func TestSocketRefusalsKeepTheirWords(t *testing.T) {
	e := newEngine(t, "node-1", "127.0.0.1", 256*mib)
	var refusal *engineclient.RefusedError

	_, err := e.Catalog(t.Context())
	require.ErrorAs(t, err, &refusal)
	require.EqualError(t, err, "The engine is not serving. Open its store, and wait until it is.")

	path := filepath.Join(e.dir, "100%25 é\n")
	_, err = e.Probe(t.Context(), path)
	require.ErrorAs(t, err, &refusal)
	require.ErrorContains(t, err, path)
}

func TestSocketTakesMessagesUpToItsLimit(t *testing.T) {
	e := newEngine(t, "node-1", "127.0.0.1", 256*mib)
	drain := func(size int) error {
		_, err := e.Drain(t.Context(), strings.Repeat("x", size))
		require.ErrorAs(t, err, new(*engineclient.RefusedError))
		return err
	}
	require.ErrorContains(t, drain(16*mib), "longer than 16 MiB")
	require.ErrorContains(t, drain(16*mib-16), "not serving")
	e.requireWithinMemory()
}

func TestSocketCarriesThousandsOfVolumes(t *testing.T) {
	engines, _ := cluster(t, "127.0.0.1", 1024*mib, 1, 0, tokenHolder)
	e, catalog := engines[0], &enginepb.Catalog{}
	for n := range 4000 {
		catalog.Volumes = append(catalog.Volumes, &enginepb.Volume{
			Id: uint64(256 + n), Revision: 1, Name: fmt.Sprint("volume-", n), Uuid: uuid.NewString(), SizeBytes: mib, SectorSize: 512, Map: 1,
		})
	}
	e.apply(catalog)
	stored, err := e.Catalog(t.Context())
	require.NoError(t, err)
	require.Len(t, stored.GetVolumes(), len(catalog.Volumes))
}

func TestSocketOutlastsAStallInWhichCallsTimeOut(t *testing.T) {
	e := newEngine(t, "node-1", "127.0.0.1", 256*mib)
	require.NoError(t, e.process.Process.Signal(syscall.SIGSTOP))
	eventually(t, "the engine stops", func() bool { return e.proc("status", "State:")[0] == "T" })
	for range 100 {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		_, err := e.Status(ctx)
		cancel()
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
	resume := time.AfterFunc(100*time.Millisecond, func() { _ = e.process.Process.Signal(syscall.SIGCONT) })
	defer resume.Stop()
	_, err := e.WithTimeout().Status(t.Context())
	require.NoError(t, err)
}

func TestSocketKeepsTheAgentWhileOtherConnectionsWait(t *testing.T) {
	e := newEngine(t, "node-1", "127.0.0.1", 256*mib)
	socket := filepath.Join(e.dir, "s")
	var silent []net.Conn
	for range 15 {
		conn, err := net.Dial("unix", socket)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		silent = append(silent, conn)
	}
	late := engineclient.New(socket)
	defer late.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := late.Status(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Equal(t, enginepb.State_STATE_CLOSED, e.status().GetState())

	require.NoError(t, silent[0].Close())
	_, err = late.WithTimeout().Status(t.Context())
	require.NoError(t, err)
}

func TestSocketThreadSleepsWhileACallWaits(t *testing.T) {
	e := newEngine(t, "node-1", "127.0.0.1", 256*mib)
	var thread string
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", e.process.Process.Pid))
	require.NoError(t, err)
	for _, path := range threads {
		if name, _ := os.ReadFile(path + "/comm"); string(name) == "control\n" {
			thread = "task/" + filepath.Base(path)
		}
	}
	require.NotEmpty(t, thread)

	answered := make(chan error)
	go func() {
		_, err := e.Proposals(t.Context(), 10*time.Second)
		answered <- err
	}()
	eventually(t, "the socket's thread does not run for a second", func() bool {
		before := e.proc(thread+"/schedstat", "")
		time.Sleep(time.Second)
		return slices.Equal(before, e.proc(thread+"/schedstat", ""))
	})
	// The call is still under way, and fails as soon as the engine dies.
	e.kill()
	require.ErrorContains(t, <-answered, "no answer on")
}
