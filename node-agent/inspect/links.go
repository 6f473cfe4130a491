package inspect

import (
	"bytes"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Link is the way to another node.
type Link struct {
	Address string `json:"address"`
	// Those at which nothing answered, not even with a refusal.
	SilentPorts []int `json:"silentPorts,omitempty"`
	// The median round trip.
	Latency time.Duration `json:"latencyNanoseconds"`
	// This node's for that way. It is 0 where pings do not pass, so that nothing can be told.
	MTU int `json:"mtu"`
	// Packets of that size vanish, with no word to the sender.
	DropsLarge bool `json:"dropsLarge,omitempty"`
}

func probeAll(peers []string, ports []int) []Link {
	links := make([]Link, len(peers))
	var probes errgroup.Group
	probes.SetLimit(16)
	for i, peer := range peers {
		probes.Go(func() error {
			links[i] = probe(peer, ports)
			return nil
		})
	}
	_ = probes.Wait()
	return links
}

// probe needs nothing to listen there: a refusal takes one round trip too.
func probe(address string, ports []int) Link {
	const tries = 3
	link, times := Link{Address: address}, []time.Duration(nil)
	for _, port := range ports {
		for range tries {
			began := time.Now()
			conn, err := net.DialTimeout("tcp", net.JoinHostPort(address, strconv.Itoa(port)), patience)
			if err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
				link.SilentPorts = append(link.SilentPorts, port)
				break
			}
			if times = append(times, time.Since(began)); err == nil {
				_ = conn.Close()
			}
		}
	}
	if slices.Sort(times); len(times) > 0 {
		link.Latency = times[len(times)/2]
	}
	link.MTU, link.DropsLarge = probeMTU(net.ParseIP(address))
	return link
}

func probeMTU(address net.IP) (mtu int, dropsLarge bool) {
	network, level, option, headers, request := "ip4:icmp", unix.IPPROTO_IP, unix.IP_MTU, 28, icmp.Type(ipv4.ICMPTypeEcho)
	if address.To4() == nil {
		network, level, option, headers, request = "ip6:ipv6-icmp", unix.IPPROTO_IPV6, unix.IPV6_MTU, 48, ipv6.ICMPTypeEchoRequest
	}
	conn, err := net.DialIP(network, nil, &net.IPAddr{IP: address})
	if err != nil {
		return 0, false
	}
	defer func() { _ = conn.Close() }()
	raw, err := conn.SyscallConn()
	if err != nil || !pings(conn, request, 32) {
		return 0, false
	}
	_ = raw.Control(func(fd uintptr) { mtu, _ = unix.GetsockoptInt(int(fd), level, option) })
	// Where a router says that it is too large, the kernel sends the next try in pieces.
	return mtu, mtu > 0 && !pings(conn, request, min(mtu, 65535)-headers)
}

func pings(conn *net.IPConn, request icmp.Type, size int) bool {
	payload, answer := make([]byte, size), make([]byte, size+128)
	_, _ = rand.Read(payload)
	message, _ := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: os.Getpid() & 0xffff, Data: payload}}).Marshal(nil)
	for range 3 {
		_, err := conn.Write(message)
		for err = errors.Join(err, conn.SetReadDeadline(time.Now().Add(time.Second))); err == nil; {
			var length int
			if length, _, err = conn.ReadFrom(answer); bytes.HasSuffix(answer[:length], payload) {
				return true
			}
		}
	}
	return false
}
