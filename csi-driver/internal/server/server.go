// Package server holds what the controller and the node plugin share as gRPC servers.
package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Listen opens a Unix socket in place of any that an earlier process left.
func Listen(ctx context.Context, socket string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(socket), 0o750); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() != fs.ModeSocket {
		return nil, fmt.Errorf("%s exists and is not a socket: choose another path", socket)
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return new(net.ListenConfig).Listen(ctx, "unix", socket)
}

// Serve answers calls until ctx ends. It does not wait for running calls: each is safe to repeat.
func Serve(ctx context.Context, listener net.Listener, register func(grpc.ServiceRegistrar)) error {
	server := grpc.NewServer(grpc.UnaryInterceptor(intercept(logr.FromContextOrDiscard(ctx))))
	register(server)
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// intercept logs calls, and gives the code Unavailable to errors that have none. Kubelet and the
// provisioner take Unknown and Internal to mean that a call left nothing to clean up.
func intercept(log logr.Logger) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		log := log.WithValues("call", filepath.Base(info.FullMethod))
		// Whole requests are not logged, because they may hold secrets.
		if request, ok := request.(interface{ GetVolumeId() string }); ok {
			log = log.WithValues("volume", request.GetVolumeId())
		}
		start := time.Now()
		response, err := handle(logr.NewContext(ctx, log), request)
		if err == nil {
			log.V(1).Info("Answered", "took", time.Since(start))
			return response, nil
		}
		if _, hasCode := status.FromError(err); !hasCode {
			err = status.Error(codes.Unavailable, err.Error())
		}
		log.Info("Failed", "code", status.Code(err).String(), "reason", status.Convert(err).Message())
		return nil, err
	}
}

// Require refuses a request in which the named field is empty.
func Require(field, value string) error {
	if value == "" {
		return status.Errorf(codes.InvalidArgument, "the request has no %s", field)
	}
	return nil
}
