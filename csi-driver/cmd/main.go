// Command orlop-csi is Orlop's CSI driver: the controller, or the plugin on each node.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/relist"
)

// A command declares its flags, and returns what to run once they are parsed.
type command func(*flag.FlagSet) func(context.Context) error

var commands = map[string]command{"controller": controllerCommand, "node": nodeCommand}

func main() {
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: orlop-csi controller|node [flags]\nGive --help after the command for its flags.")
		os.Exit(2)
	}
	flags := flag.NewFlagSet("orlop-csi "+os.Args[1], flag.ExitOnError)
	config.RegisterFlags(flags)
	verbose := flags.Bool("verbose", false, "Log every call, not only those that fail.")
	run := commands[os.Args[1]](flags)
	_ = flags.Parse(os.Args[2:]) // It exits on an error.
	if flags.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "orlop-csi: %q is not a flag\n", flags.Arg(0))
		os.Exit(2)
	}

	level := slog.LevelInfo
	if *verbose {
		level--
	}
	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	if err := run(logr.NewContext(signals.SetupSignalHandler(), logger)); err != nil {
		fmt.Fprintln(os.Stderr, "orlop-csi:", err)
		os.Exit(1)
	}
}

// connectAPI returns a client with no cache. It makes no request, so it works while the API is down.
func connectAPI() (*rest.Config, client.Client, error) {
	cfg, err := config.GetConfig()
	if err != nil {
		return nil, nil, err
	}
	cfg.Wrap(relist.AfterBreak)
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), storagev1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, nil, err
	}
	// A request that hangs must not keep a volume's lock.
	bounded := rest.CopyConfig(cfg)
	bounded.Timeout = 30 * time.Second
	api, err := client.New(bounded, client.Options{Scheme: scheme})
	return cfg, api, err
}
