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

// subnet is the start of its addresses. All are of the ranges that are kept for documentation.
type subnet string

const (
	ipv4    subnet = "192.0.2."
	ipv6    subnet = "2001:db8::"
	fabricA subnet = "198.51.100."
	fabricB subnet = "203.0.113."
)

func (s subnet) address(number int) string { return fmt.Sprintf("%s%d", s, number) }

func (s subnet) prefix(number int) string {
	if s == ipv6 {
		return s.address(number) + "/64"
	}
	return s.address(number) + "/24"
}

func addressOf(number int) string { return ipv4.address(number) }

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

// network joins places by a bridge for each subnet, in a namespace of their own. Nothing leads out of it.
type network struct {
	places  map[int]*place
	bridges *place
}

func newNetworkedCluster(t *testing.T, nodes, apiServers int, env ...string) *cluster {
	t.Helper()
	return newClusterIn(t, []subnet{ipv4}, nodes, apiServers, env...)
}

// newClusterIn starts a cluster with each node in its own place, and its hosts on computeNode. The first
// subnet is on eth0 and has the nodes' own addresses. The control plane is in no other.
func newClusterIn(t *testing.T, subnets []subnet, nodes, apiServers int, env ...string) *cluster {
	t.Helper()
	n := &network{places: map[int]*place{}, bridges: newPlace(t)}
	for i := range subnets {
		n.bridges.run(t, "ip link add name bridge%d up type bridge", i)
	}
	join := func(number int, subnets ...subnet) *place {
		p := newPlace(t)
		for i, s := range subnets {
			n.bridges.run(t, "ip link add name port%d-%d up master bridge%[1]d type veth peer name eth%[1]d netns %[3]s", i, number, p.path())
			p.run(t, "ip address add %s dev eth%d %s", s.prefix(number), i, map[subnet]string{ipv6: "nodad"}[s])
			p.run(t, "ip link set eth%d up", i)
		}
		n.places[number] = p
		return p
	}
	join(computeNode, subnets...)
	control, servers := join(controlPlane, subnets[0]), []string{subnets[0].address(controlPlane)}
	for i := 1; i < apiServers; i++ {
		servers = append(servers, subnets[0].address(controlPlane+i))
		control.run(t, "ip address add %s dev eth0", subnets[0].prefix(controlPlane+i))
	}
	var places []string
	for node := 1; node <= nodes; node++ {
		places = append(places, subnets[0].address(node)+"@"+join(node, subnets...).path())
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
