package main

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

const csiSocket = "csi.sock"

func dialCSI() (*grpc.ClientConn, error) {
	return grpc.NewClient("unix:"+filepath.Join(controlDir, csiSocket), grpc.WithTransportCredentials(insecure.NewCredentials()))
}

func probeCSI(ctx context.Context) error {
	conn, err := dialCSI()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if _, err := csi.NewIdentityClient(conn).Probe(ctx, &csi.ProbeRequest{}); err != nil {
		return pending("the CSI controller: %v", err)
	}
	return nil
}

// callCSI repeats a call while the controller asks for that, as the CSI sidecars do.
func callCSI(ctx context.Context, call func(context.Context, csi.ControllerClient) error) error {
	conn, err := dialCSI()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return await(ctx, 5*time.Minute, func(ctx context.Context) error {
		if err := checkAlive(etcd, apiServer, operator, csiDriver); err != nil {
			return err
		}
		answer := status.Convert(call(ctx, csi.NewControllerClient(conn)))
		switch answer.Code() {
		case codes.OK:
			return nil
		case codes.Unavailable, codes.DeadlineExceeded, codes.Aborted, codes.Canceled:
			return pending("the CSI controller: %s", answer.Message())
		default:
			return errors.New(answer.Message())
		}
	})
}
