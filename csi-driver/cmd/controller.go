package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"orlop.io/orlop/csi-driver/internal/attacher"
	"orlop.io/orlop/csi-driver/internal/controller"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/internal/leader"
)

func controllerCommand(flags *flag.FlagSet) func(context.Context) error {
	options := manager.Options{Metrics: metrics.Options{BindAddress: "0"}, LeaderElectionID: "orlop-csi-attacher"}
	socket := flags.String("socket", "", "The path of the socket to serve CSI on. Required.")
	namespace := flags.String("namespace", "orlop-system", "The operator's namespace.")
	testHost := flags.String("test-host", "", "For the local cluster only: a node id that needs no Node, and that every storage node serves at once.")
	flags.BoolVar(&options.LeaderElection, "leader-elect", true, "Reconcile VolumeAttachments only while holding a lease. CSI calls are always served.")
	flags.StringVar(&options.LeaderElectionNamespace, "leader-election-namespace", "", "The lease's namespace. The default is that of --namespace.")
	flags.StringVar(&options.HealthProbeBindAddress, "health-probe-bind-address", "0", "Where to serve /healthz and /readyz, or 0 for nowhere.")

	return func(ctx context.Context) error {
		if *socket == "" {
			return errors.New("--socket is required")
		}
		cfg, api, err := connectAPI()
		if err != nil {
			return err
		}
		options.Scheme, options.LeaderElectionNamespace = api.Scheme(), cmp.Or(options.LeaderElectionNamespace, *namespace)
		service := &controller.Service{API: api, Namespace: *namespace, TestHost: *testHost}
		newManager := func(options manager.Options) (manager.Manager, error) {
			mgr, err := manager.New(cfg, options)
			if err != nil {
				return nil, err
			}
			return mgr, errors.Join(
				(&attacher.Attacher{API: api, Controller: service, Patience: 30 * time.Second}).SetupWithManager(mgr),
				mgr.AddHealthzCheck("ping", healthz.Ping),
				mgr.AddReadyzCheck("ping", healthz.Ping),
			)
		}
		listener, err := server.Listen(ctx, *socket)
		if err != nil {
			return err
		}

		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return leader.Run(ctx, cfg, options, newManager) })
		group.Go(func() error {
			return server.Serve(ctx, listener, func(s grpc.ServiceRegistrar) {
				csi.RegisterIdentityServer(s, server.Identity{})
				csi.RegisterControllerServer(s, service)
				csi.RegisterSnapshotMetadataServer(s, controller.Metadata{Service: service})
				csi.RegisterGroupControllerServer(s, controller.Groups{Service: service})
			})
		})
		return group.Wait()
	}
}
