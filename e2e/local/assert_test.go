package local_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
	tib = 1 << 40

	patience = time.Minute
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

func inCheckout(path string) string {
	root, _ := filepath.Abs("../..")
	return filepath.Join(root, path)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func mentions(message string, words ...string) error {
	for _, word := range words {
		if !strings.Contains(strings.ToLower(message), strings.ToLower(word)) {
			return fmt.Errorf("%q is not in the message %q", word, message)
		}
	}
	return nil
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", patience, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

type subtest struct {
	name string
	run  func(*testing.T)
}

// inTurn stops at the first failure, which may have left a shared cluster in any state.
func inTurn(t *testing.T, tests []subtest) {
	for _, test := range tests {
		if !t.Run(test.name, test.run) {
			return
		}
	}
}

// inParallel runs jobs 0 to count-1, and starts no more after one has failed.
func inParallel(count, workers int, job func(int) error) error {
	var group errgroup.Group
	var next atomic.Int64
	for range workers {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				if err := job(i); err != nil {
					next.Store(int64(count))
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func randomBytes(seed byte, length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// pieceSize is what bulk transfers move in one command.
const pieceSize = 128 * kib

func inPieces(data []byte, job func(at int64, piece []byte) error) error {
	return inParallel((len(data)+pieceSize-1)/pieceSize, 16, func(i int) error {
		return job(int64(i)*pieceSize, data[i*pieceSize:min(len(data), (i+1)*pieceSize)])
	})
}

func write(host disk, offset int64, data []byte) error {
	return inPieces(data, func(at int64, piece []byte) error { return host.Write(offset+at, piece) })
}

// expect reads through each of the hosts.
func expect(offset int64, want []byte, hosts ...disk) error {
	for i, host := range hosts {
		if err := inPieces(want, func(at int64, piece []byte) error {
			got := make([]byte, len(piece))
			if err := host.Read(offset+at, got); err != nil || bytes.Equal(got, piece) {
				return err
			}
			same := 0
			for got[same] == piece[same] {
				same++
			}
			return fmt.Errorf("%w at byte %d", errWrongData, offset+at+int64(same))
		}); err != nil {
			return fmt.Errorf("host %d of %d: %w", i+1, len(hosts), err)
		}
	}
	return nil
}

// manyStripes are enough that each node leads some.
const manyStripes = 24

// writeStripes starts a write to each stripe at once.
func writeStripes(host disk, data []byte) chan error {
	done := make(chan error, manyStripes)
	for i := range int64(manyStripes) {
		go func() { done <- host.Write(i*mib, data) }()
	}
	return done
}

func expectStripes(host disk, data []byte) error {
	return inParallel(manyStripes, manyStripes, func(i int) error { return expect(int64(i)*mib, data, host) })
}

func wantNone(t *testing.T, done chan error, period time.Duration) {
	t.Helper()
	select {
	case err := <-done:
		t.Fatalf("a write that had to wait ended with %v", err)
	case <-time.After(period):
	}
}
