package local_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
	"orlop.io/orlop/internal/hostkey"
)

// podVolume is attached as Kubernetes would have it for a pod on a node.
type podVolume struct {
	target
	name   string
	ticket []byte
}

// attachTo makes a volume, and a Node without drives if there is none of that name.
func (c *cluster) attachTo(t *testing.T, name, node string) (*podVolume, error) {
	t.Helper()
	must(t, client.IgnoreAlreadyExists(c.api(t).Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: "compute", Effect: corev1.TaintEffectNoSchedule}}},
	})))
	controller, request := csi.NewControllerClient(c.csi(t)), createRequest(name, 32*mib)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := controller.CreateVolume(ctx, request)
	must(t, err)
	published, err := controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: name, NodeId: node, VolumeCapability: request.GetVolumeCapabilities()[0],
	})
	if err != nil {
		return nil, err
	}
	attachment, v := c.volumeObject(t, name).Spec.Attachments[0], &podVolume{name: name}
	v.NQN, v.HostNQN = attachment.NQN, attachment.HostNQN
	v.ticket, err = hex.DecodeString(published.GetPublishContext()["ticket"])
	if attachment.Authenticate {
		v.Key = hostkey.Key(c.secret(t, hostkey.SecretName).Data[hostkey.Field], v.ticket)
	}
	return v, err
}

func (c *cluster) volumeObject(t *testing.T, name string) *v1alpha1.Volume {
	t.Helper()
	volume := &v1alpha1.Volume{}
	must(t, c.api(t).Get(t.Context(), client.ObjectKey{Name: name}, volume))
	return volume
}

func (c *cluster) pathsOf(t *testing.T, name string) []v1alpha1.Path {
	t.Helper()
	return c.volumeObject(t, name).Status.Attachments[0].Paths
}

func (v target) optionsFor(path v1alpha1.Path) nvmehost.Options {
	options := v.optionsAt(path.Address, int(path.Port))
	options.KeepAlive = keepAlive
	return options
}

func (c *cluster) connectListed(t *testing.T, v *podVolume) *nvmehost.Multipath {
	t.Helper()
	var paths []nvmehost.Options
	for _, path := range c.pathsOf(t, v.name) {
		paths = append(paths, v.optionsFor(path))
	}
	host, err := nvmehost.ConnectMultipath(paths...)
	must(t, err)
	t.Cleanup(host.Close)
	return host
}

// followUntil does what the node plugin does, until the paths are those through the wanted nodes and all are connected.
// It keeps each old controller to the end, so that no new one may have its id.
func (c *cluster) followUntil(t *testing.T, v *podVolume, host *nvmehost.Multipath, wanted ...int) {
	t.Helper()
	listed := map[string]string{}
	eventually(t, func() error {
		time.Sleep(200 * time.Millisecond)
		clear(listed)
		for _, path := range c.pathsOf(t, v.name) {
			options := v.optionsFor(path)
			if path.Exported && !path.Down && !slices.Contains(host.Addresses(), options.Address) {
				must(t, host.AddPath(options))
			}
			listed[options.Address] = path.Node
		}
		if nodes := slices.Sorted(maps.Values(listed)); !slices.Equal(nodes, nodeNames(wanted)) {
			return fmt.Errorf("the paths are through %v", nodes)
		}
		for address, node := range listed {
			if !slices.Contains(host.Addresses(), address) {
				return fmt.Errorf("the path through %s is not open", node)
			}
		}
		return nil
	})
	for _, address := range host.Addresses() {
		if listed[address] == "" {
			host.RemovePath(address)
		}
	}
}

func nodeNames(nodes []int) (names []string) {
	for _, node := range nodes {
		names = append(names, nodeName(node))
	}
	return names
}

func (v target) nodes() (names []string) {
	for _, path := range v.Paths {
		names = append(names, path.Node)
	}
	return names
}

func (c *cluster) awaitMembers(t *testing.T, nodes ...int) {
	t.Helper()
	eventually(t, func() error {
		time.Sleep(200 * time.Millisecond)
		var names []string
		for _, node := range c.storageCluster(t).Status.Nodes {
			if names = append(names, node.Name); !node.Up {
				return fmt.Errorf("%s is not up", node.Name)
			}
		}
		return unless(slices.Equal(names, nodeNames(nodes)), "the cluster has the nodes %v", names)
	})
}

// TestFaultGatewaysFollow replaces every gateway of a volume under load, in each way that a node can go.
func TestFaultGatewaysFollow(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	c.volume(t, "local", "1Mi")
	v, err := c.attachTo(t, "data", "compute")
	must(t, err)
	host, m := c.connectListed(t, v), newModel(32*mib)
	l := m.startLoad(t, everyday, host)
	must(t, l.await(4*mib))

	inTurn(t, []subtest{
		{"Added", func(t *testing.T) {
			for range 3 {
				c.do(t, "add")
			}
			c.awaitMembers(t, c.nodes()...)
			local := c.volume(t, "local", "1Mi")
			wantEqual(t, "the test host's paths", fmt.Sprint(local.nodes()), fmt.Sprint(nodeNames(c.nodes())))
			local.onEachPath(t, func(host disk) error { return host.Write(0, randomBytes(1, blockSize)) })
			wantEqual(t, "the pod's paths", len(c.pathsOf(t, "data")), 3)
		}},
		{"DrainedWhileTheHostLags", func(t *testing.T) {
			noDrives := `[{"op": "remove", "path": "/spec/nodeOverrides/0/drives"}, {"op": "remove", "path": "/spec/nodeOverrides/1/drives"},
				{"op": "remove", "path": "/spec/nodeOverrides/2/drives"}]`
			must(t, c.api(t).Patch(t.Context(), c.storageCluster(t), client.RawPatch(types.JSONPatchType, []byte(noDrives))))
			// Moving every copy can take longer than one wait allows.
			for began := time.Now(); onlyOn(c.shardMap(t), []int{4, 5, 6}) != nil && time.Since(began) < 5*patience; time.Sleep(time.Second) {
				must(t, l.await(mib))
			}
			must(t, onlyOn(c.shardMap(t), []int{4, 5, 6}))
			awaitCondition(t, c.api(t), v1alpha1.ConditionDrainable, metav1.ConditionFalse, `only path of host "compute" to Volume "data"`)
			wantEqual(t, "the old paths and the new", len(c.pathsOf(t, "data")), 6)
			must(t, l.await(4*mib))
		}},
		{"Followed", func(t *testing.T) {
			c.followUntil(t, v, host, 4, 5, 6)
			c.awaitMembers(t, 4, 5, 6)
			must(t, l.await(4*mib))
			c.each(t, "kill", 1, 2, 3)
			must(t, l.await(4*mib))
			local := c.volume(t, "local", "1Mi")
			wantEqual(t, "the test host's paths", fmt.Sprint(local.nodes()), fmt.Sprint(nodeNames([]int{4, 5, 6})))
			local.onEachPath(t, func(host disk) error { return expect(0, randomBytes(1, blockSize), host) })
		}},
		{"Deleted", func(t *testing.T) {
			c.do(t, "add")
			c.each(t, "kill", 4)
			must(t, c.api(t).Delete(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-4"}}))
			c.followUntil(t, v, host, 5, 6, 7)
			c.awaitMembers(t, 5, 6, 7)
			awaitCondition(t, c.api(t), v1alpha1.ConditionHealthy, metav1.ConditionTrue)
		}},
		{"Dead", func(t *testing.T) {
			c.do(t, "add")
			c.patchSpec(t, `{"rebuildAfter": "5s"}`)
			c.each(t, "kill", 5)
			c.followUntil(t, v, host, 6, 7, 8)
			must(t, l.await(4*mib))
		}},
	})
	must(t, l.stop())
	must(t, m.verify(host))
	t.Logf("%d commands, none failed; the longest pause was %.2f s", l.commands.Load(), l.longestPause().Seconds())
}

// TestNewGateway has a volume that was attached while the cluster had too few nodes.
func TestNewGateway(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "1"}, smallDrives...)...)
	c.volume(t, "local", "1Mi")
	v, err := c.attachTo(t, "data", "compute")
	must(t, err)
	host, data := c.connectListed(t, v), randomBytes(1, blockSize)
	must(t, host.Write(0, data))
	first := host.Addresses()[0]

	c.do(t, "add")
	wantEqual(t, "the test host's paths", len(c.volume(t, "local", "1Mi").Paths), 2)
	c.followUntil(t, v, host, 1, 2)
	host.RemovePath(first)
	must(t, expect(0, data, host))
}
