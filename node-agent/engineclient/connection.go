package engineclient

import (
	"context"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

const (
	maxMessageBytes = 16 << 20
	// With a fixed window, gRPC does not wake the engine with pings that measure the link.
	windowBytes = 1 << 20
	// It does not grow, so an engine that was down for long is found as soon as any other.
	redialInterval = 25 * time.Millisecond
	// A stalled engine is slow to greet. Calls then end by their own deadlines, and not as if it were down.
	greetingTimeout = 24 * time.Hour
)

// connection gives each call its deadline, and turns gRPC's codes into errors that users can be shown.
type connection struct {
	*grpc.ClientConn
	socket string
	// Zero leaves the limit to the caller's context.
	timeout time.Duration
}

func newConnection(socket string) connection {
	// The path goes to the dialer, because gRPC would read it as a URL.
	conn, err := grpc.NewClient("passthrough:///engine",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: redialInterval, Multiplier: 1, MaxDelay: redialInterval},
			MinConnectTimeout: greetingTimeout,
		}),
		grpc.WithStaticStreamWindowSize(windowBytes),
		grpc.WithStaticConnWindowSize(windowBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
	)
	if err != nil {
		panic(err) // Only a wrong target or option fails, and those are constants.
	}
	return connection{ClientConn: conn, socket: socket}
}

// Invoke makes one call.
func (c connection) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	result := status.Convert(c.ClientConn.Invoke(ctx, method, request, reply, options...))
	switch code := result.Code(); {
	case code == codes.OK:
		return nil
	case code == codes.FailedPrecondition:
		return &RefusedError{Message: result.Message()}
	case code == codes.OutOfRange:
		return &RefusedError{Message: "The engine cannot read the request: it is longer than 16 MiB."}
	case code == codes.Unimplemented:
		return &RefusedError{Message: "The engine does not know this call. Run the agent of its release."}
	case code == codes.DeadlineExceeded:
		// gRPC may see the deadline pass before the context does.
		return fmt.Errorf("no answer on %s: %w", c.socket, context.DeadlineExceeded)
	case ctx.Err() != nil:
		return fmt.Errorf("no answer on %s: %w", c.socket, ctx.Err())
	default:
		return fmt.Errorf("no answer on %s: %s", c.socket, result.Message())
	}
}
