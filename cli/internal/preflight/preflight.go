// Package preflight judges whether a cluster is fit for Orlop. It does no I/O.
package preflight

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/words"
	"orlop.io/orlop/internal/capacity"
	"orlop.io/orlop/internal/view"
	"orlop.io/orlop/node-agent/inspect"
)

// Level says whether a finding stands in the way.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failure Level = "failure"
)

const (
	// What a node pod takes beside its engine's memory.
	podOverhead = 192 << 20
	// With the default cores.
	podMilliCPU = 1250
	slowLink    = 2 * time.Millisecond
	wrongClock  = 10 * time.Second
)

// Finding is the outcome of one check.
type Finding struct {
	Level   Level  `json:"level"`
	Check   string `json:"check"`
	Node    string `json:"node,omitempty"`
	Message string `json:"message"`
}

// Node is a node with its report, or with why there is none.
type Node struct {
	corev1.Node
	Report inspect.Report
	Fault  error
}

// Cluster is all that is judged.
type Cluster struct {
	Kubernetes string
	Nodes      []Node
	// A StorageCluster that has not formed runs them already.
	HasAgents bool
	// Nil until a StorageCluster has formed.
	Orlop  *view.Cluster
	Status view.Status
}

// Address is the one that an engine would listen on.
func Address(node *corev1.Node) string {
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return address.Address
		}
	}
	return ""
}

// IsSupported says whether Orlop's image is built for the node.
func IsSupported(node *corev1.Node) bool { return platform(node) == "linux/amd64" }

func platform(node *corev1.Node) string {
	return cmp.Or(node.Status.NodeInfo.OperatingSystem, "linux") + "/" + node.Status.NodeInfo.Architecture
}

type findings struct {
	list []Finding
	node string
}

// unless adds a finding of this level if the check does not hold, and otherwise says `good`.
func (f *findings) unless(holds bool, level Level, check, good, format string, args ...any) {
	finding := Finding{OK, check, f.node, good}
	if !holds {
		finding.Level, finding.Message = level, fmt.Sprintf(format, args...)
	}
	f.list = append(f.list, finding)
}

func isAtLeast(text, least string) bool {
	parsed, err := version.ParseGeneric(text)
	return err == nil && parsed.AtLeast(version.MustParseGeneric(least))
}

// Judge lists the cluster's findings, and then each node's.
func (c *Cluster) Judge() []Finding {
	f := &findings{}
	f.unless(isAtLeast(c.Kubernetes, "1.31"), Failure, "kubernetes", c.Kubernetes, "Kubernetes is %s. Upgrade it to 1.31 or later.", c.Kubernetes)
	if c.Orlop != nil {
		f.unless(c.Status.State == view.Healthy, Failure, "health", "Every shard is in sync.",
			"The cluster is %s, so an upgrade would wait. See kubectl orlop status.", c.Status.State)
		c.judgeVersions(f)
	} else {
		count := len(c.withBlankDrives())
		f.unless(count >= 3, Warning, "copies", words.Counted(count, "node")+" have blank drives.",
			"Blank drives are on %s, and three copies need three.", words.Counted(count, "node"))
	}
	if !slices.ContainsFunc(c.Nodes, func(node Node) bool { return IsSupported(&node.Node) }) {
		f.unless(false, Failure, "architecture", "", "Orlop runs only on x86-64 Linux, and no node is that. Add such nodes.")
	}
	for i := range c.Nodes {
		node := &c.Nodes[i]
		if f.node = node.Name; !IsSupported(&node.Node) {
			f.unless(false, Warning, "architecture", "", "It is %s, so Orlop leaves it alone and its pods cannot use volumes. "+
				"Give pods with Orlop claims the nodeSelector %s: amd64 and %s: linux.", platform(&node.Node), corev1.LabelArchStable, corev1.LabelOSStable)
			continue
		}
		if node.Fault != nil {
			f.unless(false, Failure, "node", "", "It was not checked, because %v.", node.Fault)
			continue
		}
		c.judgeKernel(f, node)
		c.judgeRoom(f, node)
		c.judgeNetwork(f, node)
	}
	return f.list
}

func (c *Cluster) judgeVersions(f *findings) {
	i := slices.IndexFunc(c.Status.Problems, func(p view.Problem) bool { return p.Condition == v1alpha1.ConditionUpToDate })
	if i >= 0 && c.Status.Problems[i].Reason == v1alpha1.ReasonAwaitsOrder {
		f.unless(false, Warning, "versions", "", "%s", c.Status.Problems[i].Message)
	} else {
		f.unless(i < 0, Failure, "versions", "All node pods have one image.", "The last rollout has not ended. Finish it, or take it back.")
	}
	for _, problem := range c.Status.Problems {
		if problem.Condition == v1alpha1.ConditionMemoryFits {
			f.unless(false, Warning, "memory", "", "%s", problem.Message)
		}
	}
}

func (c *Cluster) judgeKernel(f *findings, node *Node) {
	kernel, report := node.Status.NodeInfo.KernelVersion, node.Report
	f.unless(isAtLeast(kernel, "5.10"), Failure, "kernel", kernel, "Linux is %s. Use 5.10 or later.", kernel)
	failover := "nvme-tcp and native multipath are there."
	if report.DeviceMapper {
		failover = "nvme-tcp is there. Native multipath is off, so volumes fail over through device-mapper."
	}
	if f.unless(report.NVMeFault == "", Failure, "nvme", failover, "Its pods cannot use volumes: %s.", report.NVMeFault); report.NVMeFault != "" {
		return
	}
	if c.Orlop != nil && c.Orlop.Spec.Security.HostTLS {
		f.unless(report.CanEncrypt && report.CanAuthenticate, Failure, "tls", "The kernel has TLS and DH-HMAC-CHAP for NVMe.",
			"The kernel lacks TLS or DH-HMAC-CHAP for NVMe. Use one that has both, or set spec.security.hostTLS to false.")
	} else if c.Orlop == nil || c.Orlop.Spec.Security.AuthenticatesHosts() {
		proof := "The kernel has DH-HMAC-CHAP, so each attachment gets a key."
		if !report.CanAuthenticate {
			proof = "The kernel has no DH-HMAC-CHAP, so each attachment gets a secret host NQN that works only from the node's addresses."
		}
		f.unless(true, OK, "authentication", proof, "")
	}
}

func (c *Cluster) judgeRoom(f *findings, node *Node) {
	report := node.Report
	blank, claimed := len(drivesIn(node, v1alpha1.ReasonBlank)), len(drivesIn(node, v1alpha1.ReasonClaimed))
	if c.Orlop != nil && slices.ContainsFunc(c.Orlop.Status.Nodes, func(n v1alpha1.ClusterNode) bool { return n.Name == node.Name }) {
		f.unless(true, OK, "drives", fmt.Sprintf("%d with Orlop's data, and %d blank.", claimed, blank), "")
		return
	}
	f.unless(claimed == 0, Warning, "drives", words.Counted(blank, "blank drive")+".",
		"Orlop's data is on %s here. Adopt that cluster, or use kubectl orlop wipe.", words.Counted(claimed, "drive"))
	if blank+claimed == 0 {
		return
	}
	var room int64
	for _, drive := range slices.Concat(drivesIn(node, v1alpha1.ReasonBlank), drivesIn(node, v1alpha1.ReasonClaimed)) {
		room += drive.SizeBytes
	}
	podBytes := capacity.DefaultMemory(room) + podOverhead
	free, cpu := min(report.FreeMemory, node.Status.Allocatable.Memory().Value()), node.Status.Allocatable.Cpu()
	f.unless(free >= podBytes, Warning, "memory", words.Size(free)+" is free.",
		"%s is free, and a node pod with these drives takes %s by default. Lower spec.memory.", words.Size(free), words.Size(podBytes))
	f.unless(cpu.MilliValue() >= podMilliCPU, Warning, "cpu", cpu.String(), "Pods can have %s CPU, and a node pod asks for %dm by default. Lower spec.cpu.", cpu, podMilliCPU)
	// With a StorageCluster, its own engine may have them.
	if c.Orlop == nil && !c.HasAgents {
		f.unless(len(report.TakenPorts) == 0, Failure, "ports", "They are free.", "Something listens on %v. Stop it, or set the chart's ports.", report.TakenPorts)
	}
}

func (c *Cluster) judgeNetwork(f *findings, node *Node) {
	report := node.Report
	if report.APIFault != "" {
		f.unless(false, Failure, "api", "", "Pods on the node's network cannot reach the API server: %s.", report.APIFault)
	} else {
		f.unless(report.ClockAhead.Abs() < wrongClock, Warning, "clock", "It agrees with the API server's.",
			"Its clock is %s from the API server's, which can make certificates fail. Run NTP.", report.ClockAhead.Abs().Round(time.Second))
	}
	f.unless(report.DNSFault == "", Warning, "dns", "Services' names resolve.", "The cluster's DNS does not answer here, which Orlop itself does not need: %s.", report.DNSFault)

	before, slowest, mtus := len(f.list), time.Duration(0), []int(nil)
	for _, link := range report.Links {
		peer := link.Address
		if i := slices.IndexFunc(c.Nodes, func(n Node) bool { return Address(&n.Node) == link.Address }); i >= 0 {
			peer = c.Nodes[i].Name
		}
		switch slowest, mtus = max(slowest, link.Latency), append(mtus, link.MTU); {
		case len(link.SilentPorts) > 0:
			f.unless(false, Failure, "network", "", "It does not reach %s on the TCP ports %v. Open them.", peer, link.SilentPorts)
		case link.DropsLarge:
			f.unless(false, Failure, "mtu", "", "Packets of %d bytes to %s vanish. Give the nodes and switches one MTU.", link.MTU, peer)
		case link.Latency > slowLink:
			f.unless(false, Warning, "latency", "", "A round trip to %s takes %s, and each write waits for one or two.", peer, words.Latency(link.Latency.Seconds()))
		}
	}
	if len(mtus) > 0 && len(f.list) == before {
		f.unless(slices.Min(mtus) > 0, Warning, "network", fmt.Sprintf("Round trips take up to %s, and packets of %d bytes pass.", words.Latency(slowest.Seconds()), slices.Min(mtus)),
			"Round trips take up to %s. Pings do not pass, so the MTU was not checked.", words.Latency(slowest.Seconds()))
	}
}

func drivesIn(node *Node, state string) []inspect.Drive {
	// A blank partition may be a boot loader's.
	return slices.DeleteFunc(slices.Clone(node.Report.Drives), func(d inspect.Drive) bool {
		return d.State != state || d.IsPartition && state == v1alpha1.ReasonBlank
	})
}
