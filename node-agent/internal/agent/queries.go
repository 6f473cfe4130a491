package agent

import (
	"context"
	"net"
	"strconv"
	"time"

	"orlop.io/orlop/node-agent/internal/metrics"
	"orlop.io/orlop/node-agent/query"
)

// serveQueries is a step that lasts while the port is open. Nothing else needs that, so a failure ends nothing.
func (a *agent) serveQueries(ctx context.Context) (time.Duration, error) {
	server := query.NewServer(func() string { return *a.clusterKey.Load() }, a.engine.Call, metrics.Handler(a.readMetrics))
	address := a.whereabouts.Load().Address
	server.Addr = net.JoinHostPort(address, strconv.Itoa(int(a.Endpoint.QueryPort)))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for ctx.Err() == nil && a.whereabouts.Load().Address == address {
			select {
			case <-ctx.Done():
			case <-a.wakeQueries:
			}
		}
		_ = server.Close()
	}()
	return idleInterval, server.ListenAndServe()
}

// readMetrics leaves out what it cannot get. The metrics then say that the engine is down.
func (a *agent) readMetrics() metrics.Reading {
	ctx, cancel := context.WithTimeout(context.Background(), apiTimeout)
	defer cancel()
	reading := metrics.Reading{Node: a.Node, HostRoot: a.HostRoot}
	reading.Status, _ = a.engine.Status(ctx)
	reading.Traffic, _ = a.engine.Traffic(ctx)
	if plan := a.plan.Load(); plan != nil {
		reading.Drives = plan.Findings
	}
	if a.synced.Load() {
		reading.Volumes, _ = a.stored(ctx)
	}
	return reading
}
