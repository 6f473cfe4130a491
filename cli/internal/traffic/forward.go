package traffic

import (
	"context"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/portforward"
)

const forwardPatience = 30 * time.Second

// forwardTo dials a pod's ports through the API server. Each connection has a port-forward of its own.
func (a Agents) forwardTo(namespace, pod string) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		// The forwarder would log over the command's output. Its failures show as those of the connection.
		running, stop := context.WithCancel(logr.NewContext(context.Background(), logr.Discard()))
		connection, err := a.forward(ctx, running, namespace, pod, address)
		if err != nil {
			stop()
			return nil, fmt.Errorf("forwarding a port of pod %s/%s: %w", namespace, pod, err)
		}
		return forwarded{connection, stop}, nil
	}
}

func (a Agents) forward(ctx, running context.Context, namespace, pod, address string) (net.Conn, error) {
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	url := a.core.RESTClient().Get().Namespace(namespace).Resource("pods").Name(pod).SubResource("portforward").URL()
	dialer, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, a.config)
	if err != nil {
		return nil, err
	}
	ready, ended := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddressesForStreamingWithContext(running, dialer, []string{"127.0.0.1"}, []string{":" + port}, ready, io.Discard, io.Discard)
	if err != nil {
		return nil, err
	}
	go func() { ended <- forwarder.ForwardPorts() }()
	ctx, cancel := context.WithTimeout(ctx, forwardPatience)
	defer cancel()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err = <-ended:
		return nil, err
	case <-ready:
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprint("127.0.0.1:", ports[0].Local))
}

// forwarded ends its port-forward when it is closed.
type forwarded struct {
	net.Conn
	stop func()
}

func (f forwarded) Close() error {
	defer f.stop()
	return f.Conn.Close()
}
