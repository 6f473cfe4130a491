// Package queries serves the engine's read-only calls and the node's metrics over HTTPS.
// Nothing else in the agent needs those, so a failure here is only logged and tried again.
package queries

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
	"orlop.io/orlop/node-agent/internal/kube"
	"orlop.io/orlop/node-agent/internal/metrics"
	"orlop.io/orlop/node-agent/query"
)

// A port-forward to a pod arrives here. kubectl orlop reads metrics through one.
const loopback = "127.0.0.1"

// Store is what the answers need from the controller that opens the store.
type Store interface {
	ClusterKey() string
	Plan() *claim.Plan
}

// SetupWithManager adds the controllers for the certificate and for the listeners.
func SetupWithManager(mgr manager.Manager, cfg config.Config, api kube.API, engine *engineclient.Client, store Store, addresses *hardware.AddressReconciler) error {
	guard := &serving.Guard{}
	read := func() metrics.Reading { return readMetrics(cfg, api.Cache, engine, store.Plan()) }
	handler := query.NewHandler(store.ClusterKey, engine, guard.Protect(metrics.Handler(read)))
	listen := func(name string, address func() string, sources ...source.Source) error {
		r := &listenerReconciler{address: address, port: cfg.Endpoint.QueryPort, handler: handler, guard: guard}
		return r.setupWithManager(mgr, name, sources)
	}
	err := errors.Join(
		newCertificateReconciler(cfg, api.Client, guard).setupWithManager(mgr),
		listen("queries", func() string { return addresses.Network().Address }, addresses.OnChange()),
	)
	if cfg.Endpoint.Address != loopback {
		err = errors.Join(err, listen("forwarded queries", func() string { return loopback }))
	}
	return err
}

// readMetrics leaves out what it cannot get. The metrics then say that the engine is down.
func readMetrics(cfg config.Config, objects *kube.Cache, engine *engineclient.Client, plan *claim.Plan) metrics.Reading {
	ctx, cancel := context.WithTimeout(context.Background(), kube.Timeout)
	defer cancel()
	reading := metrics.Reading{Node: cfg.Node, HostRoot: cfg.HostRoot}
	reading.Status, _ = engine.Status(ctx)
	reading.Traffic, _ = engine.Traffic(ctx)
	reading.Volumes, _ = objects.Volumes(ctx)
	if plan != nil {
		reading.Drives = plan.Findings
	}
	return reading
}
