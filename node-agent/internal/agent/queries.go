package agent

import (
	"context"
	"net"
	"strconv"
	"time"

	"orlop.io/orlop/node-agent/query"
)

// serveQueries is a step that lasts while the port is open. Nothing else needs that, so a failure ends nothing.
func (a *agent) serveQueries(ctx context.Context) (time.Duration, error) {
	server := query.NewServer(func() string { return *a.clusterKey.Load() }, a.engine.Call)
	server.Addr = net.JoinHostPort(a.Endpoint.Address, strconv.Itoa(int(a.Endpoint.QueryPort)))
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return idleInterval, server.ListenAndServe()
}
