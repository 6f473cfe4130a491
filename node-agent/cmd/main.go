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
	clientconfig "sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"orlop.io/orlop/internal/ports"
	"orlop.io/orlop/internal/relist"
	"orlop.io/orlop/node-agent/internal/agent"
	"orlop.io/orlop/node-agent/internal/config"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "orlop-agent:", err)
		os.Exit(1)
	}
}

func run() error {
	if len(os.Args) > 1 && subcommands[os.Args[1]] != nil {
		return subcommands[os.Args[1]].run(os.Args[2:])
	}
	var cfg config.Config
	ports.Register(&cfg.Endpoint)
	flag.StringVar(&cfg.Cluster, "cluster", "", "the StorageCluster's name (required)")
	flag.StringVar(&cfg.Namespace, "namespace", "", "the namespace of the cluster's Secret (required)")
	flag.StringVar(&cfg.Node, "node-name", "", "this node's name (required)")
	flag.StringVar(&cfg.Endpoint.Address, "address", "", "the node's IP address (required)")
	flag.StringVar(&cfg.EngineSocket, "engine-socket", "", "the engine's socket (required)")
	flag.StringVar(&cfg.StateDir, "state-dir", "", "where to keep what opens the store without the API (required)")
	flag.StringVar(&cfg.HostRoot, "host-root", "", "the folder below which the agent and the engine see the node's files")
	flag.StringVar(&cfg.PodRevision, "pod-revision", "", "stands for this pod's image and settings, in reports")
	scanDevices := flag.Bool("scan-devices", true, "look for drives among the machine's devices; when false, only files are drives")
	flag.Func("api-server", "another API server, as host:port, in place of those that the API lists; may be repeated", func(address string) error {
		cfg.APIServers = append(cfg.APIServers, address)
		_, _, err := net.SplitHostPort(address)
		return err
	})
	flag.BoolVar(&cfg.VFIO, "vfio", false, "give NVMe drives to SPDK's driver; the engine needs the same flag")
	flag.BoolVar(&cfg.VMD, "vmd", false, "do so with those behind an Intel VMD too")
	flag.BoolVar(&cfg.Cards, "cards", false, "give the engine a compression card; it needs the same flag")
	flag.Func("subnet", "a subnet for storage traffic, in place of --address; may be given twice", func(subnet string) error {
		if cfg.Subnets = append(cfg.Subnets, subnet); len(cfg.Subnets) > 2 {
			return errors.New("there can be two at most")
		}
		_, err := netip.ParsePrefix(subnet)
		return err
	})
	flag.Parse()

	switch address, err := netip.ParseAddr(cfg.Endpoint.Address); {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; write a boolean flag as --flag=false", flag.Arg(0))
	case slices.Contains([]string{cfg.Cluster, cfg.Namespace, cfg.Node, cfg.Endpoint.Address, cfg.EngineSocket, cfg.StateDir}, ""):
		return errors.New("--cluster, --namespace, --node-name, --address, --engine-socket and --state-dir are required")
	case err != nil || address.IsUnspecified():
		return fmt.Errorf("--address is %q; give an IP address at which other nodes reach this one", cfg.Endpoint.Address)
	default:
		cfg.Endpoint.Address = address.String()
	}
	if err := ports.Check(cfg.Endpoint); err != nil {
		return err
	}
	if *scanDevices {
		cfg.DeviceRoot = "/"
	}
	if _, err := exec.LookPath("wipefs"); err != nil {
		return fmt.Errorf("%w; install util-linux, and put /usr/sbin on PATH", err)
	}

	log.SetLogger(klog.Background())
	restConfig, err := clientconfig.GetConfig()
	if err != nil {
		return err
	}
	restConfig.Wrap(relist.AfterBreak)
	return agent.Run(signals.SetupSignalHandler(), restConfig, cfg)
}
