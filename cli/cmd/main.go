// The kubectl plugin for Orlop. See docs/cli.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	// Kubeconfigs that log in through OIDC need it.
	_ "k8s.io/client-go/plugin/pkg/client/auth"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/cli/internal/command"
)

func main() {
	log.SetLogger(logr.Discard())
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	// A closed terminal must not leave pods behind. But to catch an ignored signal would undo nohup.
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	err := command.New().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}
