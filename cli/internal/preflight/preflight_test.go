package preflight

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/view"
	"orlop.io/orlop/node-agent/inspect"
)

func fit() *Cluster {
	c := &Cluster{Kubernetes: "v1.34.3+k3s1"}
	for i, name := range []string{"a", "b", "c"} {
		node := Node{Report: inspect.Report{
			CanAuthenticate: true, CanEncrypt: true, FreeMemory: 8 << 30, Links: []inspect.Link{{Address: fmt.Sprint("10.0.0.", (i+1)%3), Latency: time.Millisecond, MTU: 9000}},
			Drives: []inspect.Drive{{Path: "/dev/sda", Serial: "boot", State: "InUse"}, {Path: "/dev/sda1", IsPartition: true, State: "Blank"}, {Path: "/dev/sdb", Serial: "1" + name, State: "Blank"}},
		}}
		node.Name, node.Status.NodeInfo.KernelVersion = name, "6.1.0-18-amd64"
		node.Status.NodeInfo.Architecture = "amd64"
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprint("10.0.0.", i)}}
		node.Status.Allocatable = corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("16Gi")}
		c.Nodes = append(c.Nodes, node)
	}
	return c
}

func TestEachFaultIsOneFinding(t *testing.T) {
	installed := func(c *Cluster, state view.State) {
		c.Orlop, c.Status.State = &view.Cluster{}, state
		c.Nodes[0].Report.TakenPorts = []int{4460}
	}
	reports := func(c *Cluster, condition, reason, message string) {
		installed(c, view.Healthy)
		c.Status.Problems = []view.Problem{{Problem: v1alpha1.Problem{Condition: condition, Reason: reason, Message: message}}}
	}
	for want, spoil := range map[string]func(*Cluster, *Node){
		"":                          func(c *Cluster, _ *Node) { installed(c, view.Healthy) },
		"failure health  degraded":  func(c *Cluster, _ *Node) { installed(c, view.Degraded) },
		"failure kubernetes  v1.29": func(c *Cluster, _ *Node) { c.Kubernetes = "v1.29.9-eks-1" },
		"failure kernel a 5.4":      func(_ *Cluster, n *Node) { n.Status.NodeInfo.KernelVersion = "5.4.0-1" },
		"failure nvme a multipath":  func(_ *Cluster, n *Node) { n.Report.NVMeFault = "no multipath" },
		"warning architecture d arm64": func(c *Cluster, _ *Node) {
			arm := Node{Fault: errors.New("it was left out")}
			arm.Name, arm.Status.NodeInfo.Architecture = "d", "arm64"
			c.Nodes = append(c.Nodes, arm)
		},
		"warning architecture d windows": func(c *Cluster, _ *Node) {
			windows := Node{Fault: errors.New("it was left out")}
			windows.Name, windows.Status.NodeInfo = "d", corev1.NodeSystemInfo{OperatingSystem: "windows", Architecture: "amd64"}
			c.Nodes = append(c.Nodes, windows)
		},
		"failure tls a hostTLS": func(c *Cluster, n *Node) {
			installed(c, view.Healthy)
			c.Orlop.Spec.Security.HostTLS, n.Report.CanEncrypt = true, false
		},
		"failure tls a DH-HMAC-CHAP": func(c *Cluster, n *Node) {
			installed(c, view.Healthy)
			c.Orlop.Spec.Security.HostTLS, n.Report.CanAuthenticate = true, false
		},
		"warning versions  kubectl patch": func(c *Cluster, _ *Node) {
			reports(c, v1alpha1.ConditionUpToDate, v1alpha1.ReasonAwaitsOrder, v1alpha1.ConversionAdvice("main"))
		},
		"failure versions  not ended":   func(c *Cluster, _ *Node) { reports(c, v1alpha1.ConditionUpToDate, "Rolling", "") },
		"warning memory  too little":    func(c *Cluster, _ *Node) { reports(c, v1alpha1.ConditionMemoryFits, "MemoryLow", "too little") },
		"warning memory a 10 GiB":       func(_ *Cluster, n *Node) { n.Report.Drives[2].SizeBytes = 64e12 },
		"failure ports a [4461]":        func(_ *Cluster, n *Node) { n.Report.TakenPorts = []int{4461} },
		"warning memory a 1.0 GiB":      func(_ *Cluster, n *Node) { n.Report.FreeMemory = 1 << 30 },
		"warning copies  2 nodes":       func(_ *Cluster, n *Node) { n.Report.Drives[2].State = "HoldsData" },
		"warning drives a wipe":         func(_ *Cluster, n *Node) { n.Report.Drives[0].State = "Claimed" },
		"warning clock a 1m0s":          func(_ *Cluster, n *Node) { n.Report.ClockAhead = -time.Minute },
		"warning dns a timeout":         func(_ *Cluster, n *Node) { n.Report.DNSFault = "timeout" },
		"failure network a reach b":     func(_ *Cluster, n *Node) { n.Report.Links[0].SilentPorts = []int{4460} },
		"failure mtu a 9000 bytes to b": func(_ *Cluster, n *Node) { n.Report.Links[0].DropsLarge = true },
		"warning network a not checked": func(_ *Cluster, n *Node) { n.Report.Links[0].MTU = 0 },
		"warning latency a 9.0 ms":      func(_ *Cluster, n *Node) { n.Report.Links[0].Latency = 9 * time.Millisecond },
		"failure node a no image":       func(_ *Cluster, n *Node) { n.Fault = errors.New("no image") },
	} {
		c := fit()
		spoil(c, &c.Nodes[0])
		bad := slices.DeleteFunc(c.Judge(), func(f Finding) bool { return f.Level == OK })
		if want == "" {
			require.Empty(t, bad)
			continue
		}
		parts := strings.SplitN(want, " ", 4)
		require.Len(t, bad, 1, want)
		require.Equal(t, parts[:3], []string{string(bad[0].Level), bad[0].Check, bad[0].Node})
		require.Contains(t, bad[0].Message, parts[3])
	}
}

func TestAStockKernelIsFit(t *testing.T) {
	c := fit()
	c.Nodes[0].Report.CanAuthenticate, c.Nodes[0].Report.CanEncrypt, c.Nodes[0].Report.DeviceMapper = false, false, true
	for _, installed := range []*view.Cluster{nil, {}} {
		c.Orlop, c.Status.State = installed, view.Healthy
		said := ""
		for _, finding := range c.Judge() {
			require.Equal(t, OK, finding.Level, finding.Message)
			said += finding.Message
		}
		require.Contains(t, said, "secret host NQN")
		require.Contains(t, said, "device-mapper")
	}
}

func TestAClusterWithNoX86NodeFails(t *testing.T) {
	c := fit()
	c.Nodes = c.Nodes[:1]
	c.Nodes[0].Status.NodeInfo.Architecture = "arm64"
	require.True(t, slices.ContainsFunc(c.Judge(), func(f Finding) bool { return f.Level == Failure && f.Check == "architecture" }))
}

func TestManifest(t *testing.T) {
	c := fit()
	c.Nodes[0].Report.Drives = append(c.Nodes[0].Report.Drives, inspect.Drive{Path: "/dev/sdc", Serial: "boot", StablePaths: []string{"/dev/disk/by-path/x"}, Rotational: true, State: "Blank"})
	c.Nodes[1].Spec.Taints = []corev1.Taint{{Key: "storage"}, {Key: corev1.TaintNodeUnschedulable}}
	c.Nodes[2].Report = inspect.Report{}
	got, err := c.Manifest()
	require.NoError(t, err)
	var want v1alpha1.StorageClusterSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(`
replicationFactor: 2
tolerations: [{key: storage, operator: Exists}]
nodeOverrides:
  - {name: a, drives: {cache: [{serial: 1a}], capacity: [{path: /dev/disk/by-path/x}]}}
  - {name: b, drives: {capacity: [{serial: 1b}]}}`), &want))
	require.Equal(t, want, got.Spec)

	c.Nodes = c.Nodes[2:]
	_, err = c.Manifest()
	require.ErrorContains(t, err, "no node has a blank drive")
}
