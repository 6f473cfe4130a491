// Package agent connects one node's engine to the Kubernetes API. It only joins the controllers,
// which are in the packages under controller.
//
// Each controller has its own goroutine and state, so that neither a hung drive nor a dead API
// server stops the others. One learns of another's work through a getter that returns an immutable
// value, and a source that fires when there is a new one.
package agent

import (
	"context"
	"errors"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/controller/catalog"
	"orlop.io/orlop/node-agent/internal/controller/drives"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
	"orlop.io/orlop/node-agent/internal/controller/membership"
	"orlop.io/orlop/node-agent/internal/controller/queries"
	"orlop.io/orlop/node-agent/internal/controller/status"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
)

// Run works until the context ends. It starts whether or not the API server or the engine runs.
func Run(ctx context.Context, restConfig *rest.Config, cfg config.Config) error {
	mgr, err := job.NewManager(ctx, restConfig)
	if err != nil {
		return err
	}
	api, err := kube.Connect(ctx, mgr, cfg)
	if err != nil {
		return err
	}
	engine := engineclient.New(cfg.EngineSocket)
	defer engine.Close()
	binder, err := hardware.NewBinder(cfg)
	if err != nil {
		log.FromContext(ctx).Error(err, "The list of devices under vfio-pci is unreadable, so only a reboot gives those back")
	}

	addresses := hardware.NewAddressReconciler(ctx, cfg, api.Client, engine)
	accelerators := hardware.NewAcceleratorReconciler(cfg, api, engine, binder)
	store := drives.NewStoreReconciler(ctx, cfg, api, engine, binder, addresses)
	proposals := membership.NewProposalReconciler(cfg, api, engine)
	restore := membership.NewRestoreReconciler(cfg, api, engine)
	feed := catalog.NewReconciler(api, engine)
	node := status.NewReconciler(cfg, api, status.Inputs{Catalog: feed, Store: store, Addresses: addresses, Accelerators: accelerators, Restore: restore})

	if err = errors.Join(
		addresses.SetupWithManager(mgr, store),
		accelerators.SetupWithManager(mgr),
		store.SetupWithManager(mgr),
		drives.NewDriveReconciler(api, store).SetupWithManager(mgr),
		proposals.SetupWithManager(mgr),
		restore.SetupWithManager(mgr, proposals.OnAPIBehind(), feed.OnEngineAhead()),
		// What changes the node's status goes by way of the catalog's controller, which reads the
		// engine's status first. So news is never reported beside an old view of the engine.
		feed.SetupWithManager(mgr, store.OnSurvey(), store.OnCredentials(), addresses.OnChange(), proposals.OnApplied()),
		catalog.NewAdoptionReconciler(cfg, api, engine).SetupWithManager(mgr),
		node.SetupWithManager(mgr),
		queries.SetupWithManager(mgr, cfg, api, engine, store, addresses),
	); err != nil {
		return err
	}
	return errors.Join(mgr.Start(ctx), binder.ReleaseIfEngineEnds(engine))
}
