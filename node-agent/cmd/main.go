// Command orlop-agent finds a node's drives, and connects its engine to the Kubernetes API.
package main

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"

	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"orlop.io/orlop/internal/ports"
	"orlop.io/orlop/internal/relist"
	"orlop.io/orlop/node-agent/internal/agent"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "orlop-agent:", err)
		os.Exit(1)
	}
}

func run() error {
	if len(os.Args) > 1 && errands[os.Args[1]] != nil {
		return errands[os.Args[1]].run(os.Args[2:])
	}
	var o agent.Options
	ports.Register(&o.Endpoint)
	flag.StringVar(&o.Cluster, "cluster", "", "the StorageCluster's name (required)")
	flag.StringVar(&o.Namespace, "namespace", "", "the namespace of the cluster's Secret (required)")
	flag.StringVar(&o.Node, "node-name", "", "this node's name (required)")
	flag.StringVar(&o.Endpoint.Address, "address", "", "the node's IP address (required)")
	flag.StringVar(&o.EngineSocket, "engine-socket", "", "the engine's socket (required)")
	flag.StringVar(&o.StateDir, "state-dir", "", "where to keep what opens the store without the API (required)")
	flag.StringVar(&o.HostRoot, "host-root", "", "the folder below which the agent and the engine see the node's files")
	flag.StringVar(&o.PodRevision, "pod-revision", "", "stands for this pod's image and settings, in reports")
	scanDevices := flag.Bool("scan-devices", true, "look for drives among the machine's devices; when false, only files are drives")
	flag.Func("api-server", "another API server, as host:port, in place of those that the API lists; may be repeated", func(address string) error {
		o.APIServers = append(o.APIServers, address)
		_, _, err := net.SplitHostPort(address)
		return err
	})
	flag.BoolVar(&o.VFIO, "vfio", false, "give NVMe drives to SPDK's driver; the engine needs the same flag")
	flag.BoolVar(&o.VMD, "vmd", false, "do so with those behind an Intel VMD too")
	flag.BoolVar(&o.Cards, "cards", false, "give the engine a compression card; it needs the same flag")
	flag.Func("subnet", "a subnet for storage traffic, in place of --address; may be given twice", func(subnet string) error {
		if o.Subnets = append(o.Subnets, subnet); len(o.Subnets) > 2 {
			return errors.New("there can be two at most")
		}
		_, err := netip.ParsePrefix(subnet)
		return err
	})
	flag.Parse()

	switch address, err := netip.ParseAddr(o.Endpoint.Address); {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; write a boolean flag as --flag=false", flag.Arg(0))
	case slices.Contains([]string{o.Cluster, o.Namespace, o.Node, o.Endpoint.Address, o.EngineSocket, o.StateDir}, ""):
		return errors.New("--cluster, --namespace, --node-name, --address, --engine-socket and --state-dir are required")
	case err != nil || address.IsUnspecified():
		return fmt.Errorf("--address is %q; give an IP address at which other nodes reach this one", o.Endpoint.Address)
	default:
		o.Endpoint.Address = address.String()
	}
	if err := ports.Check(o.Endpoint); err != nil {
		return err
	}
	if *scanDevices {
		o.DeviceRoot = "/"
	}
	if _, err := exec.LookPath("wipefs"); err != nil {
		return fmt.Errorf("%w; install util-linux, and put /usr/sbin on PATH", err)
	}

	log.SetLogger(klog.Background())
	restConfig, err := config.GetConfig()
	if err != nil {
		return err
	}
	restConfig.Wrap(relist.AfterBreak)
	return agent.Run(signals.SetupSignalHandler(), restConfig, o)
}
