package local_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
)

func (c *cluster) testMisspeltParameter(t *testing.T) {
	c.refuses(t, []string{"volume", "typo", "1Gi", "compressino=dense"}, `"compressino" is unknown`, `"compression"?`)
	c.refuses(t, []string{"volume", "typo", "1Gi", "compression=zstd"}, `"zstd"`, "none", "fast", "dense")
	var volumes v1alpha1.VolumeList
	must(t, c.api(t).List(t.Context(), &volumes))
	wantEqual(t, "volumes", len(volumes.Items), 0)
}

func (c *cluster) testUnattachedHost(t *testing.T) {
	c.underLoad(t, func(v target, _ *load) {
		gone := c.anyPathVolume(t, "gone", "1Mi")
		detached := gone.connectAll(t)
		c.do(t, "delete", "gone")
		// A new volume of the same name must not admit the old one's host.
		c.anyPathVolume(t, "gone", "1Mi")

		for node := 1; node <= 3; node++ {
			stranger := v.options(node)
			stranger.HostNQN = "nqn.2026-01.io.orlop:stranger"
			_, err := nvmehost.Connect(stranger)
			wantError(t, err, nvmehost.ConnectInvalidHost)

			if host, err := nvmehost.Connect(gone.options(node)); err == nil {
				host.Close()
				t.Fatalf("node %d admits a detached host", node)
			}
			if err := detached[node-1].Write(0, randomBytes(1, blockSize)); err == nil || errors.Is(err, nvmehost.ErrTimeout) {
				t.Fatalf("a detached host's write through node %d returned %v", node, err)
			}
		}
		must(t, expect(0, make([]byte, mib), c.anyPathVolume(t, "gone", "1Mi").connectAll(t)...))
		c.do(t, "delete", "gone")
	})
}

func (c *cluster) endpoint(t *testing.T, node int) v1alpha1.Endpoint {
	t.Helper()
	var report v1alpha1.StorageNode
	must(t, c.api(t).Get(t.Context(), client.ObjectKey{Name: nodeName(node)}, &report))
	return report.Status.Endpoint
}

func (c *cluster) testGarbage(t *testing.T) {
	// A good NVMe/TCP opening takes what follows it past the target's first check.
	opening := append([]byte{0, 0, 128, 0, 128, 0, 0, 0}, make([]byte, 120)...)
	garbage := [][]byte{
		nil, {1}, make([]byte, 4096), slices.Repeat([]byte{0xff}, 4096), randomBytes(0, mib),
		[]byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"),
	}
	for seed := range byte(12) {
		garbage = append(garbage, randomBytes(seed, 50*int(seed)+9), slices.Concat(opening, randomBytes(seed, 300)))
	}

	c.underLoad(t, func(v target, _ *load) {
		sockets := [][2]string{{"unix", c.path("control", "csi.sock")}}
		for node := 1; node <= 3; node++ {
			endpoint := c.endpoint(t, node)
			sockets = append(sockets, [2]string{"unix", c.path(nodeName(node), "engine.sock")})
			for _, port := range []int32{endpoint.NVMePort, endpoint.PeerPort} {
				sockets = append(sockets, [2]string{"tcp", net.JoinHostPort(endpoint.Address, strconv.Itoa(int(port)))})
			}
		}
		for _, socket := range sockets {
			// One connection stays open and silent throughout.
			silent, err := net.Dial(socket[0], socket[1])
			must(t, err)
			t.Cleanup(func() { _ = silent.Close() })
		}
		// All at once, since an engine gives a stranger some seconds to finish its greeting.
		count := len(sockets) * len(garbage)
		must(t, inParallel(count, count, func(i int) error {
			socket := sockets[i%len(sockets)]
			return sendGarbage(socket[0], socket[1], garbage[i/len(sockets)])
		}))
		closeAll(v.connectAll(t))
		must(t, c.healthy(t))
	})
}

// sendGarbage returns once the other side has hung up.
func sendGarbage(network, address string, data []byte) error {
	conn, err := net.Dial(network, address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	// Each of these fails if the refusal comes first.
	_, _ = conn.Write(data)
	_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}

// testWrongKey runs a twin of a node from a copy of its drives. It knows all but the key.
func (c *cluster) testWrongKey(t *testing.T) {
	// Of two stores, one dials the other. The one in the middle dials one peer, whichever way round that is.
	nodes := []int{1, 2, 3}
	statuses := map[int]*enginepb.Status{}
	for _, node := range nodes {
		var err error
		statuses[node], err = c.status(node)
		must(t, err)
	}
	slices.SortFunc(nodes, func(a, b int) int { return cmp.Compare(statuses[a].GetStore(), statuses[b].GetStore()) })
	node, dir := nodes[1], t.TempDir()

	open := &enginepb.Open{
		Cluster: statuses[node].GetCluster(), Node: nodeName(node), ClusterKey: randomBytes(1, 32),
		PeerListen: freeAddress(t), NvmeListen: freeAddress(t),
	}
	c.each(t, "kill", node)
	for _, name := range driveFiles {
		tool(t, "", "cp", "--sparse=always", c.path(nodeName(node), name), dir)
		open.Drives = append(open.Drives, &enginepb.DriveSpec{Path: filepath.Join(dir, name)})
	}
	c.each(t, "start", node)
	c.awaitHealthy(t)

	c.underLoad(t, func(_ target, l *load) {
		socket := filepath.Join(dir, "engine.sock")
		engine := exec.Command(inCheckout("bin/orlop-engine"), "--socket", socket, "--memory", strconv.Itoa(gib))
		must(t, engine.Start())
		defer func() {
			must(t, engine.Process.Kill())
			_ = engine.Wait()
		}()
		twin := engineclient.New(socket)
		defer twin.Close()
		eventually(t, func() error {
			_, err := twin.Open(t.Context(), open)
			return err
		})
		eventually(t, func() error {
			status, err := twin.Status(t.Context())
			must(t, err)
			refused := fmt.Errorf("no peer has refused the key: %v", status)
			for _, peer := range status.GetPeers() {
				if peer.GetLinked() && peer.GetStore() != status.GetStore() {
					t.Fatalf("store %x admits a peer with the wrong key", peer.GetStore())
				}
				if mentions(peer.GetError(), "key") == nil {
					t.Log(peer.GetError())
					refused = nil
				}
			}
			return refused
		})
		must(t, l.await(4*mib))
		must(t, c.healthy(t))
	})
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().String()
}
