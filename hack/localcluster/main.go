// Localcluster is the program behind hack/local: a whole Orlop cluster as processes on loopback.
//
// It works from inside the cluster's folder, and each process from inside its own, so that socket
// paths are short however long the folder's path is.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const help = `Usage: hack/local COMMAND --dir DIR

  up [--nodes 3] [--cache 512Mi] [--capacity 2Gi]
                                   Start a cluster, and wait until it is ready
  volume NAME SIZE [key=value...] [--any-path] [--authenticate] [--tls]
                                   Create and attach a volume, and print its paths
                                   from=NAME starts it from a snapshot or a volume
  snapshot VOLUME NAME             Take a snapshot
  delete NAME                      Detach and delete a volume, or delete a snapshot
  kill N                           Kill node N's agent and engine
  start N                          Start them again
  add                              Add a node with blank drives
  usage                            Destage, reclaim, and print the space in use
  down                             Stop everything
`

// usageError is a mistake in the command line.
type usageError string

func (e usageError) Error() string { return string(e) }

func main() {
	log.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:])
	stop()

	var mistake usageError
	switch {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Fprint(os.Stderr, help)
	case errors.As(err, &mistake):
		fmt.Fprintf(os.Stderr, "error: %v\n\n%s", err, help)
		os.Exit(2)
	case err != nil:
		fmt.Fprintf(os.Stderr, "error: %v\n", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	flags := pflag.NewFlagSet("local", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	dir := flags.String("dir", "", "")
	var how access
	flags.BoolVar(&how.anyPath, "any-path", false, "")
	flags.BoolVar(&how.authenticate, "authenticate", false, "")
	flags.BoolVar(&how.tls, "tls", false, "")
	var wanted shapeFlags
	wanted.register(flags)
	if err := flags.Parse(args); errors.Is(err, pflag.ErrHelp) {
		return err
	} else if err != nil {
		return usageError(err.Error())
	}
	if flags.NArg() == 0 {
		return usageError("no command given")
	}
	if *dir == "" {
		return usageError("--dir is missing")
	}
	command, args := flags.Arg(0), flags.Args()[1:]
	if command != "up" && slices.ContainsFunc([]string{"nodes", "cache", "capacity"}, flags.Changed) {
		return usageError("--nodes, --cache and --capacity are only for up")
	}
	if command != "volume" && how != (access{}) {
		return usageError("--any-path, --authenticate and --tls are only for volume")
	}
	how.authenticate = how.authenticate || how.tls
	c, err := locate(*dir)
	if err != nil {
		return err
	}

	switch {
	case command == "up" && len(args) == 0:
		return c.up(ctx, wanted)
	case command == "volume" && len(args) >= 2:
		return printJSON(c.volume(ctx, args[0], args[1], args[2:], how))
	case command == "snapshot" && len(args) == 2:
		return c.snapshot(ctx, args[0], args[1])
	case command == "delete" && len(args) == 1:
		return c.deleteVolume(ctx, args[0])
	case (command == "kill" || command == "start") && len(args) == 1 && isControlPart(args[0]):
		return c.changeControl(ctx, command, args[0])
	case command == "kill" && len(args) == 1:
		return c.killNode(ctx, args[0])
	case command == "start" && len(args) == 1:
		return c.startNode(ctx, args[0])
	case command == "add" && len(args) == 0:
		return c.addNode(ctx)
	case command == "usage" && len(args) == 0:
		return printJSON(c.usage(ctx))
	case command == "down" && len(args) == 0:
		return c.down(ctx)
	}
	return usageError(fmt.Sprintf("there is no command %q with the arguments %q", command, args))
}

func locate(dir string) (*cluster, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	dir, err = filepath.Abs(dir)
	return &cluster{dir: dir, checkout: filepath.Dir(filepath.Dir(program))}, err
}

func printJSON[T any](value T, err error) error {
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(value)
}
