package local_test

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"orlop.io/orlop/e2e/nvmehost"
)

// keepAlive bounds how long a multipath host stays with a frozen gateway: 1.5 times this.
const keepAlive = 3 * time.Second

// disk is a host with one path or several.
type disk interface {
	Read(offset int64, data []byte) error
	Write(offset int64, data []byte) error
	WriteZeroes(offset, length int64) error
	Deallocate(offset, length int64) error
	Close()
}

// target is what `volume` prints.
type target struct {
	NQN     string
	HostNQN string
	Key     string `json:"dhchapKey"`
	TLS     bool
	Paths   []struct {
		Node, Address string
		Port          int
	}
	// Where the host is, if the cluster has a network.
	from *place
}

func (c *cluster) volume(t *testing.T, name, size string, parameters ...string) (v target) {
	t.Helper()
	c.query(t, &v, append([]string{"volume", name, size}, parameters...)...)
	if c.network != nil {
		v.from = c.network.places[computeNode]
	}
	return v
}

// anyPathVolume is for tests that use several paths at once.
func (c *cluster) anyPathVolume(t *testing.T, name, size string, parameters ...string) target {
	t.Helper()
	return c.volume(t, name, size, append(parameters, "--any-path")...)
}

func (v target) options(node int) nvmehost.Options {
	return v.optionsAt(v.Paths[node-1].Address, v.Paths[node-1].Port)
}

func (v target) optionsAt(address string, port int) nvmehost.Options {
	options := nvmehost.Options{Address: net.JoinHostPort(address, strconv.Itoa(port)), NQN: v.NQN, HostNQN: v.HostNQN, Key: v.Key}
	if v.from != nil {
		options.Dial = v.from.dial
	}
	if v.TLS {
		options.Dial = v.dialTLS
	}
	return options
}

// connect does not retry: a path must serve as soon as `volume` or `start` has returned.
func (v target) connect(t *testing.T, node int) *nvmehost.Controller {
	t.Helper()
	host, err := nvmehost.Connect(v.options(node))
	must(t, err)
	t.Cleanup(host.Close)
	return host
}

func (v target) connectAll(t *testing.T) (hosts []disk) {
	t.Helper()
	for i := range v.Paths {
		hosts = append(hosts, v.connect(t, i+1))
	}
	return hosts
}

func closeAll(hosts []disk) {
	for _, host := range hosts {
		host.Close()
	}
}

// onEachPath connects to one path at a time.
func (v target) onEachPath(t *testing.T, use func(disk) error) {
	t.Helper()
	for i := range v.Paths {
		host := v.connect(t, i+1)
		if err := use(host); err != nil {
			t.Fatalf("through node %d alone: %v", i+1, err)
		}
		host.Close()
	}
}

func (v target) multipath(t *testing.T, nodes ...int) *nvmehost.Multipath {
	t.Helper()
	var paths []nvmehost.Options
	for _, node := range nodes {
		options := v.options(node)
		options.KeepAlive = keepAlive
		paths = append(paths, options)
	}
	host, err := nvmehost.ConnectMultipath(paths...)
	must(t, err)
	t.Cleanup(host.Close)
	return host
}

// awaitHolder returns the node whose path has the token, once all the others stand by.
func awaitHolder(t *testing.T, host *nvmehost.Multipath) (node int) {
	t.Helper()
	eventually(t, func() error {
		states := host.States()
		node = slices.Index(states, nvmehost.Optimized) + 1
		for i, state := range states {
			if i+1 != node && state != nvmehost.Inaccessible || node == 0 {
				return fmt.Errorf("the paths' ANA states are %v", states)
			}
		}
		return nil
	})
	return node
}
