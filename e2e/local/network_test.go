package local_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// The places that are not storage nodes. A place's number is the last byte of its address.
const (
	computeNode  = 100
	controlPlane = 200
)

func addressOf(number int) string { return fmt.Sprintf("192.0.2.%d", number) }

// place is a network namespace. It has no name, so it goes with this process and those inside it.
type place struct{ file *os.File }

func newPlace(t *testing.T) *place {
	t.Helper()
	p := &place{}
	if err := onSpareThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			p.file, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	}); err != nil {
		t.Fatalf("making a network namespace: %v. Run as root, or run: make faults", err)
	}
	t.Cleanup(func() { must(t, p.file.Close()) })
	p.run(t, "ip link set lo up")
	return p
}

// onSpareThread never unlocks the thread, so no other goroutine runs in the namespace that it is left in.
func onSpareThread(job func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- job()
	}()
	return <-done
}

func (p *place) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.file.Fd()) }

func (p *place) command(program string, args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=" + p.path(), program}, args...)...)
}

func (p *place) run(t *testing.T, format string, args ...any) {
	t.Helper()
	words := strings.Fields(fmt.Sprintf(format, args...))
	tool(t, "", p.command(words[0], words[1:]...).Args...)
}

func (p *place) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = onSpareThread(func() (err error) {
		if err = unix.Setns(int(p.file.Fd()), unix.CLONE_NEWNET); err == nil {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
		}
		return err
	})
	return conn, err
}

// network joins places by a bridge, which has a namespace of its own. Nothing leads out of it.
type network struct{ places map[int]*place }

// newNetworkedCluster starts a cluster with each node in its own place. Its hosts are on computeNode.
func newNetworkedCluster(t *testing.T, nodes, apiServers int, env ...string) *cluster {
	t.Helper()
	n, bridge := &network{places: map[int]*place{}}, newPlace(t)
	bridge.run(t, "ip link add name bridge0 up type bridge")
	join := func(number int) *place {
		p := newPlace(t)
		bridge.run(t, "ip link add name port%d up master bridge0 type veth peer name eth0 netns %s", number, p.path())
		p.run(t, "ip address add %s/24 dev eth0", addressOf(number))
		p.run(t, "ip link set eth0 up")
		n.places[number] = p
		return p
	}
	join(computeNode)
	control, servers := join(controlPlane), []string{addressOf(controlPlane)}
	for i := 1; i < apiServers; i++ {
		servers = append(servers, addressOf(controlPlane+i))
		control.run(t, "ip address add %s/24 dev eth0", servers[i])
	}
	var places []string
	for node := 1; node <= nodes; node++ {
		places = append(places, addressOf(node)+"@"+join(node).path())
	}

	c := newCluster(t, memoryDir(t), append(env, "NO_PROXY=*",
		"ORLOP_TEST_API_SERVERS="+strings.Join(servers, ","), "ORLOP_TEST_NODES="+strings.Join(places, ","))...)
	c.network = n
	return c.up(t, append([]string{"--nodes", strconv.Itoa(nodes)}, smallDrives...)...)
}

// link is one direction between two places.
type link struct{ from, to int }

func oneWay(from, to []int) (links []link) {
	for _, a := range from {
		for _, b := range to {
			links = append(links, link{a, b})
		}
	}
	return links
}

func bothWays(a, b []int) []link { return append(oneWay(a, b), oneWay(b, a)...) }

// cut drops packets as they arrive, so that the sender gets no error.
func (n *network) cut(t *testing.T, links []link) (mend func()) {
	t.Helper()
	change := func(action string) {
		for _, l := range links {
			n.places[l.to].run(t, "iptables %s INPUT --source %s --jump DROP", action, addressOf(l.from))
		}
	}
	change("--append")
	return func() { change("--delete") }
}

// on gives the same attachment to a host in another place.
func (v target) on(p *place) target {
	v.from = p
	return v
}
