package engine_test

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"orlop.io/orlop/e2e/nvmehost"
	"orlop.io/orlop/node-agent/enginepb"
)

// valve lets a set number of bytes through, and holds the rest until the number is raised.
type valve struct{ left atomic.Int64 }

func (v *valve) pipe(t *testing.T, to, from net.Conn) {
	defer func() {
		// A closed valve holds the end of the stream back too.
		for v.left.Load() <= 0 && t.Context().Err() == nil {
			time.Sleep(time.Millisecond)
		}
		_ = to.Close()
	}()
	for t.Context().Err() == nil {
		if v.left.Load() <= 0 {
			time.Sleep(time.Millisecond)
			continue
		}
		buffer := make([]byte, 4096)
		n, err := from.Read(buffer)
		if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
		v.left.Add(-int64(n))
	}
}

const wideOpen = 1 << 40

// connectThroughValves returns a host whose traffic in each direction the test can stop.
func (e *engine) connectThroughValves(options nvmehost.Options) (host *nvmehost.Controller, in, out *valve) {
	in, out = new(valve), new(valve)
	in.left.Store(wideOpen)
	out.left.Store(wideOpen)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(e.t, err)
	defer func() { _ = listener.Close() }()
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", e.open.NvmeListen)
			if err != nil {
				return
			}
			go in.pipe(e.t, far, near)
			go out.pipe(e.t, near, far)
		}
	}()
	options.Address = listener.Addr().String()
	host, err = nvmehost.Connect(options)
	must(e.t, err)
	e.t.Cleanup(host.Close)
	return host, in, out
}

func TestAFrozenHostIsDetachedAndHarmsNoOther(t *testing.T) {
	engines, volumes := cluster(t, "127.0.0.1", 1024*mib, 1, 3, tokenHolder)
	e := engines[0]
	bystander := e.connect(volumes[2])

	reader, _, out := e.connectThroughValves(e.options(volumes[0]))
	out.left.Store(0)
	for range 64 {
		go func() { _ = reader.Read(0, make([]byte, 128<<10)) }()
	}
	// This one stops in the middle of a write's data, and sends the rest after its detach.
	writer, in, _ := e.connectThroughValves(e.options(volumes[1]))
	in.left.Store(64 << 10)
	written := make(chan error, 1)
	go func() { written <- writer.Write(0, noise(128<<10)) }()
	eventually(t, "half of the write is sent", func() bool { return in.left.Load() <= 0 })
	must(t, roundTrip(bystander, 0))

	for _, volume := range volumes[:2] {
		volume.Revision, volume.Attachments = 2, nil
	}
	e.apply(&enginepb.Catalog{Volumes: volumes})
	in.left.Store(wideOpen)
	if err := <-written; !nvmehost.Retryable(err) {
		t.Errorf("the late write got %v", err)
	}
	must(t, roundTrip(bystander, 0))
	e.requireIdle()
}

func TestAHolderThatMissesItsKeepAliveLosesTheToken(t *testing.T) {
	engines, volumes := cluster(t, "127.0.0.1", 256*mib, 2, 1, tokenHolder)
	options := engines[0].options(volumes[0])
	options.KeepAlive = time.Second
	holder, in, _ := engines[0].connectThroughValves(options)
	other, err := nvmehost.ConnectMultipath(engines[1].options(volumes[0]))
	must(t, err)
	defer other.Close()
	data, written := noise(4096), make(chan error, 1)
	go func() { written <- other.Write(0, data) }()

	time.Sleep(2 * options.KeepAlive)
	must(t, roundTrip(holder, mib))
	if len(written) > 0 {
		t.Fatalf("a write on the other path ended with %v while keep-alives came", <-written)
	}
	began := time.Now()
	in.left.Store(0)
	must(t, <-written)
	t.Logf("the other path served %.1f s after the holder fell silent", time.Since(began).Seconds())
	other.Close()
	must(t, expect(engines[1].connect(volumes[0]), 0, data))
}
