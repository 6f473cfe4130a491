package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/inspect"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/controller/drives"
)

// A subcommand is a task that kubectl orlop runs once, in a pod on a node. It declares its flags, and returns what to run.
type subcommand func(*pflag.FlagSet) func() (any, error)

var subcommands = map[string]subcommand{
	"inspect": func(flags *pflag.FlagSet) func() (any, error) {
		ports := flags.IntSlice("ports", nil, "the ports that Orlop would take")
		peers := flags.StringSlice("peers", nil, "other nodes' IP addresses")
		return func() (any, error) { return inspect.Run(context.Background(), *ports, *peers) }
	},
	"wipe": func(flags *pflag.FlagSet) func() (any, error) {
		cluster := flags.String("cluster-id", "", "the cluster whose drives to make blank")
		root := flags.String("host-root", "/", "the folder below which the node's files are")
		return func() (any, error) {
			return drives.Wipe(context.Background(), *cluster, config.Config{DeviceRoot: "/", HostRoot: *root, StateDir: filepath.Join(*root, v1alpha1.StateDir)})
		}
	},
}

// run prints the result as JSON.
func (s subcommand) run(args []string) error {
	flags := pflag.NewFlagSet("", pflag.ExitOnError)
	do := s(flags)
	_ = flags.Parse(args) // It exits on an error.
	result, err := do()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}
