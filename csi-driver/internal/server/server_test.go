package server

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestLocksAreForOneVolume(t *testing.T) {
	var locks Locks
	release, err := locks.Take("Volume", "a")
	require.NoError(t, err)
	_, err = locks.Take("Volume", "a")
	require.Equal(t, codes.Aborted, status.Code(err))
	_, err = locks.Take("Volume", "b")
	require.NoError(t, err)
	release()
	_, err = locks.Take("Volume", "a")
	require.NoError(t, err)
}

func TestAnErrorWithoutACodeIsNotFinal(t *testing.T) {
	for failure, code := range map[error]codes.Code{errors.New("plain"): codes.Unavailable, Require("name", ""): codes.InvalidArgument} {
		_, err := intercept(logr.Discard())(t.Context(), nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { return nil, failure })
		require.Equal(t, code, status.Code(err))
	}
}

func TestListenReplacesOnlyASocket(t *testing.T) {
	t.Chdir(t.TempDir())
	for range 2 {
		listener, err := Listen(t.Context(), "run/csi.sock")
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, listener.Close()) })
	}
	require.NoError(t, os.WriteFile("data", []byte("kept"), 0o600))
	_, err := Listen(t.Context(), "data")
	require.ErrorContains(t, err, "not a socket")
	require.FileExists(t, "data")
}
