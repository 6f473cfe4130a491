package engine_test

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"orlop.io/orlop/node-agent/enginepb"
)

func TestOpenCanBeTriedAgain(t *testing.T) {
	e := newEngine(t, "node-1", "127.0.0.1", 256*mib)
	drive := e.open.Drives[0]
	refused := func(cause string) {
		t.Helper()
		if status := e.tryOpen(); status.State != enginepb.State_STATE_FAILED || !strings.Contains(status.Error, cause) {
			t.Fatalf("want a failure that says %q, got %v", cause, status)
		}
		if label, err := e.Probe(t.Context(), drive.Path); label != nil || err != nil {
			t.Fatalf("after a refusal, the drive has label %v, error %v", label, err)
		}
	}

	taken, err := net.Listen("tcp", e.open.NvmeListen)
	must(t, err)
	refused("cannot listen on " + e.open.NvmeListen)
	must(t, taken.Close())
	drive.Blank = false
	refused(drive.Path)
	drive.Blank = true

	e.serve()
	label, err := e.Probe(t.Context(), drive.Path)
	must(t, err)
	if label.GetStore() != e.store {
		t.Errorf("the label is %v, and the store %x", label, e.store)
	}
}

func TestADriveThatGoesIsMissedWithoutIOAndTheSameProcessServesAgain(t *testing.T) {
	engines, volumes := cluster(t, "127.0.0.1", 256*mib, 1, 1, tokenHolder)
	e, path := engines[0], engines[0].open.Drives[0].Path
	for round := range int64(3) {
		data := noise(mib)
		must(t, e.connect(volumes[0]).Write(round*mib, data))
		// The last page is far from all that is written.
		must(t, os.Truncate(path, 1024*mib-4096))
		eventually(t, "it lets go of its store", func() bool { return e.status().Store == 0 })
		if status := e.status(); status.State != enginepb.State_STATE_FAILED || status.FailedDrive != path {
			t.Fatalf("want a failure of %s, got %v", path, status)
		}
		must(t, os.Truncate(path, 1024*mib))
		e.serve()
		e.apply(&enginepb.Catalog{Volumes: volumes})
		must(t, expect(e.connect(volumes[0]), round*mib, data))
	}
	e.requireIdle()
	e.requireWithinMemory()
}

func TestStopAndStartWithAHost(t *testing.T) {
	engines, volumes := cluster(t, "127.0.0.1", 256*mib, 1, 1, tokenHolder)
	e, data := engines[0], noise(mib)
	must(t, e.connect(volumes[0]).Write(0, data))

	ours, err := os.ReadFile("/proc/self/status")
	must(t, err)
	if cpus := e.proc("status", "Cpus_allowed_list:")[0]; !strings.Contains(string(ours), "Cpus_allowed_list:\t"+cpus+"\n") {
		t.Errorf("the engine pinned itself to CPUs %s", cpus)
	}

	must(t, e.process.Process.Signal(syscall.SIGTERM))
	must(t, e.process.Wait())
	if left, err := os.ReadDir(e.dir); err != nil || len(left) != 1 {
		t.Errorf("only the drive should be left, found %v, %v", left, err)
	}
	e.start()
	e.serve()
	e.apply(&enginepb.Catalog{Volumes: volumes})
	must(t, expect(e.connect(volumes[0]), 0, data))
}

func TestTwoHundredVolumesFitTheDefaultMemory(t *testing.T) {
	engines, volumes := cluster(t, "127.0.0.1", 1024*mib, 1, 200, tokenHolder)
	results := make(chan error)
	for _, volume := range volumes {
		host := engines[0].connect(volume)
		go func() { results <- roundTrip(host, 0) }()
	}
	for range volumes {
		must(t, <-results)
	}
	engines[0].requireIdle()
	engines[0].requireWithinMemory()
}
