package main

import (
	"context"
	"errors"
	"flag"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/mounts"
	"orlop.io/orlop/csi-driver/internal/node"
	"orlop.io/orlop/csi-driver/internal/sysfs"
	"orlop.io/orlop/csi-driver/nvme"
)

func nodeCommand(flags *flag.FlagSet) func(context.Context) error {
	initiator := &nvme.Initiator{Sys: "/sys", Dev: "/dev", Proc: "/proc"}
	name := flags.String("node-name", "", "The name of this Kubernetes node. Required.")
	namespace := flags.String("namespace", "orlop-system", "The namespace of the Secret with the host key.")
	kubeletDir := flags.String("kubelet-dir", "/var/lib/kubelet", "Kubelet's root folder, at the same path as on the node.")
	flags.IntVar(&initiator.KeepAliveSeconds, "keep-alive-seconds", 3, "How long a gateway may be silent before its path is reset.")
	trimInterval := flags.Duration("trim-interval", 24*time.Hour, "How often each mounted filesystem is trimmed, or 0 for never.")

	return func(ctx context.Context) error {
		if *name == "" {
			return errors.New("--node-name is required")
		}
		if initiator.KeepAliveSeconds < 1 {
			return errors.New("--keep-alive-seconds must be at least 1")
		}
		if *trimInterval != 0 && *trimInterval < 10*time.Second {
			return errors.New("--trim-interval must be at least 10s, or 0")
		}
		config, api, err := connectAPI()
		if err != nil {
			return err
		}
		watcher, err := client.NewWithWatch(config, client.Options{Scheme: api.Scheme(), Mapper: api.RESTMapper()})
		if err != nil {
			return err
		}
		if err := sysfs.MakeWritable(initiator.Sys); err != nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Pods on this node cannot release Orlop volumes", "node", *name)
		}
		// The plugin runs on: each stage tries again, and puts the reason into the pod's events.
		if err := initiator.Prepare(ctx); err != nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Pods on this node cannot use Orlop volumes", "node", *name)
		}
		service := &node.Service{
			Name: *name, Namespace: *namespace, TicketDir: filepath.Join(*kubeletDir, "plugins", v1alpha1.CSIDriverName, "tickets"),
			API: api, Watcher: watcher, Initiator: initiator, Mounts: mounts.New(), Patience: time.Minute,
		}
		initiator.ResumeHandshakes()
		reporter := &node.HostReporter{NodeServer: service, Name: *name, API: api, Kernel: initiator, Addresses: node.InterfaceAddresses}
		go reporter.Follow(ctx, 10*time.Second)
		// Maps are kept until the process ends, which at the node's shutdown is some time after ctx does.
		go initiator.KeepMaps(context.WithoutCancel(ctx))
		go service.TendPaths(ctx)
		go service.ReportShutdowns(ctx, 10*time.Second)
		if *trimInterval > 0 {
			go service.TrimEvery(ctx, *trimInterval)
		}
		// Not after Serve, which waits for calls that may themselves be waiting for I/O.
		limited := make(chan error, 1)
		stop := context.AfterFunc(ctx, func() { limited <- limitWaitsAtShutdown(context.WithoutCancel(ctx), initiator) })
		err = node.Serve(ctx, *kubeletDir, reporter)
		if ctx.Err() == nil && stop() {
			return err
		}
		return errors.Join(err, <-limited)
	}
}
