package agent

import (
	"context"
	"net"
	"net/http"
	"reflect"
	"strconv"
	"sync"
	"time"

	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/node-agent/internal/metrics"
	"orlop.io/orlop/node-agent/query"
)

const (
	servingFile = "serving.json"
	// Secrets are not watched, since that needs the right to list them.
	servingInterval = 30 * time.Second
	// A port-forward to a pod arrives here. kubectl orlop reads metrics through one.
	loopback = "127.0.0.1"
)

// queryServer serves queries and metrics. Nothing else needs those, so a failure ends nothing.
type queryServer struct {
	*agent
	guard serving.Guard
	held  serving.Credentials
}

func (a *agent) serveQueries(ctx context.Context) error {
	s := &queryServer{agent: a}
	// Saved ones that are unusable are replaced by the first read.
	if loadState(a.StateDir, servingFile, &s.held) == nil {
		_ = s.guard.Use(s.held)
	}
	handler := query.NewHandler(func() string { return *a.clusterKey.Load() }, a.engine.Call, s.guard.Protect(metrics.Handler(a.readMetrics)))
	var loops sync.WaitGroup
	loops.Go(func() { _ = waker(nil).loop(ctx, "certificate", s.readCredentials) })
	loops.Go(func() {
		_ = waker(nil).loop(ctx, "queries", func(ctx context.Context) (time.Duration, error) { return idleInterval, s.followAddress(ctx, handler) })
	})
	if a.Endpoint.Address != loopback {
		loops.Go(func() {
			_ = waker(nil).loop(ctx, "forwarded queries", func(ctx context.Context) (time.Duration, error) { return idleInterval, s.serve(ctx, loopback, handler) })
		})
	}
	loops.Wait()
	return nil
}

// readCredentials saves them, so that an agent which starts without the API gives metrics.
func (s *queryServer) readCredentials(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	next, err := serving.ReadCredentials(ctx, s.api, s.Namespace)
	if err == nil && !reflect.DeepEqual(next, s.held) {
		if err = s.guard.Use(next); err == nil {
			err = saveState(s.StateDir, servingFile, next)
		}
	}
	if err != nil {
		return eagerSurveyInterval, err
	}
	s.held = next
	return servingInterval, nil
}

// followAddress serves at the node's address until that changes.
func (s *queryServer) followAddress(ctx context.Context, handler http.Handler) error {
	address := s.whereabouts.Load().Address
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for ctx.Err() == nil && s.whereabouts.Load().Address == address {
			select {
			case <-ctx.Done():
			case <-s.wakeQueries:
			}
		}
	}()
	return s.serve(ctx, address, handler)
}

func (s *queryServer) serve(ctx context.Context, address string, handler http.Handler) error {
	server := query.NewServer(net.JoinHostPort(address, strconv.Itoa(int(s.Endpoint.QueryPort))), handler, &s.guard)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.ListenAndServeTLS("", "")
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
