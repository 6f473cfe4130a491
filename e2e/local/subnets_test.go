package local_test

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
)

func TestFaultTwoSubnets(t *testing.T) {
	a, b := fabricA.prefix(0), fabricB.prefix(0)
	c := newClusterIn(t, []subnet{ipv4, fabricA, fabricB}, 3, 1, leastMemory, "ORLOP_TEST_AGENT_FLAGS=--subnet="+a+" --subnet="+b)
	c.patchSpec(t, `{"network": {"subnets": [%q, %q]}}`, a, b)
	c.awaitConfigured(t, "Configured")
	inTurn(t, []subtest{{"Cut", c.testSubnetsCut}, {"MTU", c.testMTU}, {"NewAddress", c.testNewStorageAddress}})
}

func TestFaultIPv6(t *testing.T) {
	c := newClusterIn(t, []subnet{ipv6}, 3, 1, leastMemory)
	inTurn(t, []subtest{{"Killed", c.pausesUnder(3*time.Second, c.killEngine, 1, 2)}, {"NewAddress", c.testNewNodeAddress}})
}

func (c *cluster) awaitConfigured(t *testing.T, reason string, words ...string) {
	t.Helper()
	eventually(t, func() error {
		object := &v1alpha1.StorageCluster{}
		must(t, c.api(t).Get(t.Context(), client.ObjectKey{Name: "main"}, object))
		condition := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionConfigured)
		if condition.Reason != reason || condition.ObservedGeneration != object.Generation {
			return fmt.Errorf("the condition is %v", condition)
		}
		return mentions(condition.Message, words...)
	})
}

// publishedPaths are those that the CSI driver would connect.
func (c *cluster) publishedPaths(t *testing.T, v target) []v1alpha1.Path {
	t.Helper()
	var list v1alpha1.VolumeList
	must(t, c.api(t).List(t.Context(), &list))
	i := slices.IndexFunc(list.Items, func(one v1alpha1.Volume) bool { return one.Spec.Attachments[0].NQN == v.NQN })
	return list.Items[i].Status.Attachments[0].Paths
}

// traffic is what the nodes have sent on each of their interfaces.
func (c *cluster) traffic(t *testing.T) (sent [3][3]int) {
	t.Helper()
	for node := range sent {
		table, err := c.network.places[node+1].command("cat", "/proc/net/dev").Output()
		must(t, err)
		for i := range sent[node] {
			_, line, _ := strings.Cut(string(table), fmt.Sprintf("eth%d:", i))
			sent[node][i], err = strconv.Atoi(strings.Fields(line)[8])
			must(t, err)
		}
	}
	return sent
}

// testSubnetsCut takes each subnet away while the host's token is on a path in it, and then while it is not.
func (c *cluster) testSubnetsCut(t *testing.T) {
	v, m := c.volume(t, "data", "32Mi"), newModel(32*mib)
	var options []nvmehost.Options
	paths := c.publishedPaths(t, v)
	for i, path := range paths {
		options = append(options, v.options(i+1))
		// As the CSI driver sets it for such a path.
		options[i].Address, options[i].KeepAlive = net.JoinHostPort(path.Address, strconv.Itoa(int(path.Port))), time.Second
	}
	host, err := nvmehost.ConnectMultipath(options...)
	must(t, err)
	defer host.Close()
	version, before := c.shardMap(t).Version, c.traffic(t)
	must(t, m.fill(host))
	for node, sent := range c.traffic(t) {
		own, a, b := sent[0]-before[node][0], sent[1]-before[node][1], sent[2]-before[node][2]
		t.Logf("node %d sent %d, %d and %d KiB", node+1, own>>10, a>>10, b>>10)
		must(t, unless(own < mib && min(a, b) > (a+b)/4, "storage traffic is not shared among its subnets alone"))
	}

	for _, hitsToken := range []bool{true, true, false} {
		bridge := 1
		if strings.HasPrefix(paths[awaitHolder(t, host)-1].Address, string(fabricA)) != hitsToken {
			bridge = 2
		}
		// Ports that leave their bridge keep their carrier, so no one is told.
		each := func(format string) {
			for _, number := range []int{1, 2, 3, computeNode} {
				c.network.bridges.run(t, "ip link set port%d-%d "+format, bridge, number)
			}
		}
		cut := m.pauseDuring(t, host, func() {
			each("nomaster")
			c.awaitConfigured(t, "SubnetCut", string([]subnet{1: fabricA, 2: fabricB}[bridge]))
		})
		mended := m.pauseDuring(t, host, func() {
			each(fmt.Sprint("master bridge", bridge))
			c.awaitConfigured(t, "Configured")
			awaitHolder(t, host)
		})
		t.Logf("subnet %d, with the token: %v. The longest pause was %.2f s as it went and %.2f s as it returned", bridge, hitsToken, cut.Seconds(), mended.Seconds())
		must(t, unless(max(cut, mended) < 3*time.Second, "that is not under 3 s"))
	}
	wantEqual(t, "the map's version", c.shardMap(t).Version, version)
}

func (c *cluster) testMTU(t *testing.T) {
	c.network.places[2].run(t, "ip link set eth2 mtu 1400")
	c.awaitConfigured(t, "MTUMismatch", fabricB.prefix(0), `1400 on ["node-2"]`)
	c.network.places[2].run(t, "ip link set eth2 mtu 1500")
	c.awaitConfigured(t, "Configured")
}

func (c *cluster) testNewStorageAddress(t *testing.T) {
	v, pid := c.volume(t, "moving", "32Mi"), c.pid(t, "node-2/engine")
	c.network.places[2].run(t, "ip address flush dev eth1")
	c.awaitConfigured(t, "NoAddress", "node-2", fabricA.prefix(0))
	c.network.places[2].run(t, "ip address add %s dev eth1", fabricA.prefix(22))
	c.servesAt(t, v, fabricA.address(22))
	wantEqual(t, "the engine's process", c.pid(t, "node-2/engine"), pid)
}

func (c *cluster) testNewNodeAddress(t *testing.T) {
	v := c.volume(t, "moving", "32Mi")
	c.network.places[2].run(t, "ip address del %s dev eth0", ipv6.prefix(2))
	c.network.places[2].run(t, "ip address add %s dev eth0 nodad", ipv6.prefix(22))
	node := &corev1.Node{}
	must(t, c.api(t).Get(t.Context(), client.ObjectKey{Name: "node-2"}, node))
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ipv6.address(22)}}
	must(t, c.api(t).Status().Update(t.Context(), node))
	c.servesAt(t, v, ipv6.address(22))
}

// servesAt waits until hosts are told of node 2's new address, and uses it.
func (c *cluster) servesAt(t *testing.T, v target, address string) {
	t.Helper()
	began := time.Now()
	eventually(t, func() error {
		path := c.publishedPaths(t, v)[1]
		return unless(path.Address == address || path.FallbackAddress == address, "the path is %+v", path)
	})
	c.awaitHealthy(t)
	c.awaitConfigured(t, "Configured")
	t.Logf("Healthy at the new address after %.1f s", time.Since(began).Seconds())
	v.Paths[1].Address = address
	host, data := v.multipath(t, 2), randomBytes(1, 8*mib)
	must(t, write(host, 0, data))
	must(t, expect(0, data, host))
}
