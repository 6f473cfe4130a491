package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv("ORLOP_TEST_MAIN") == "" {
		os.Exit(m.Run())
	}
	main()
}

func TestAHangupEndsTheCommandInOrderUnlessItIsIgnored(t *testing.T) {
	// Otherwise the command would inherit the nohup of whoever runs the tests.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	defer signal.Reset(syscall.SIGHUP)
	for trap, isIgnored := range map[string]bool{"-": false, "''": true} {
		asked := make(chan struct{}, 1)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/apis/orlop.io/v1alpha1/storageclusters" {
				w.Header().Set("Content-Type", "application/json")
				_, _ = w.Write([]byte(`{"groups": [{"name": "orlop.io", "versions": [{"groupVersion": "orlop.io/v1alpha1", "version": "v1alpha1"}]}],
					"resources": [{"name": "storageclusters", "kind": "StorageCluster"}]}`))
				return
			}
			asked <- struct{}{}
			<-r.Context().Done()
		}))
		t.Cleanup(server.Close)
		command := exec.CommandContext(t.Context(), "sh", "-c", "trap "+trap+` HUP; exec "$0" status --server "$1"`, os.Args[0], server.URL)
		command.Env = []string{"ORLOP_TEST_MAIN=1", "HOME=" + t.TempDir()}
		require.NoError(t, command.Start())
		ended := make(chan error, 1)
		go func() { ended <- command.Wait() }()
		select {
		case <-asked:
		case err := <-ended:
			t.Fatalf("it ended before the signal: %v", err)
		}
		require.NoError(t, command.Process.Signal(syscall.SIGHUP))
		if isIgnored {
			require.Never(t, func() bool { return len(ended) > 0 }, time.Second/2, 10*time.Millisecond)
			require.NoError(t, command.Process.Signal(syscall.SIGTERM))
		}
		require.EqualError(t, <-ended, "exit status 1", "trap %s", trap)
	}
}
