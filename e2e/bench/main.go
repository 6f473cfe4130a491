// Bench measures Orlop on two cores, alone and against its peers. See docs/contributing/benchmarks.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"
)

const (
	volumeMiB = 2048
	copies    = 3
)

type bench struct {
	spdk, plugin string
	suite        string
	dir, out     string
	cpus         [2]int
	runs         int
	volumes      int
	runtime      time.Duration
	systems      *regexp.Regexp
	workloads    *regexp.Regexp
	others       *regexp.Regexp
}

// A suite's drives take so many GiB of a folder, which by default is in memory or on disk.
var suites = map[string]struct {
	run      func(*bench, context.Context) error
	runtime  time.Duration
	inMemory bool
	gib      uint64
}{
	"compare":  {(*bench).compare, 30 * time.Second, true, 12},
	"disk":     {(*bench).compare, 30 * time.Second, false, 12},
	"steady":   {(*bench).steady, 10 * time.Minute, true, 12},
	"cores":    {(*bench).cores, 30 * time.Second, true, 4},
	"size":     {(*bench).size, 30 * time.Second, false, 12},
	"missed":   {(*bench).missed, time.Second, false, 8},
	"features": {(*bench).features, 5 * time.Second, true, 12},
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	b := bench{systems: new(regexp.Regexp), workloads: new(regexp.Regexp), others: new(regexp.Regexp)}
	flag.StringVar(&b.spdk, "spdk", "", "SPDK's folder")
	flag.StringVar(&b.plugin, "plugin", "", "SPDK's bdev plugin for fio")
	flag.StringVar(&b.suite, "suite", "compare", "compare, disk, steady, cores, size, missed or features")
	drives := flag.String("drives", "", "where the drives go (default /dev/shm, or /var/tmp for disk, size and missed)")
	flag.StringVar(&b.out, "out", "bin/bench", "where the JSON and the charts go")
	flag.IntVar(&b.runs, "runs", 3, "how many runs each system gets of each workload")
	flag.IntVar(&b.volumes, "volumes", 5000, "the larger number of volumes for features")
	flag.DurationVar(&b.runtime, "runtime", 0, "the length of a run (default 30s, 10m for steady, or 5s for features)")
	flag.TextVar(b.systems, "systems", regexp.MustCompile(""), "a pattern that picks systems by their ids")
	flag.TextVar(b.workloads, "workloads", regexp.MustCompile(""), "a pattern that picks workloads by their ids")
	flag.TextVar(b.others, "others", regexp.MustCompile(""), "a pattern that picks which of those Ceph and the bare copy run")
	flag.Parse()
	suite, known := suites[b.suite]
	if !known {
		return fmt.Errorf("there is no suite %q. Give compare, disk, steady, cores, size, missed or features", b.suite)
	}
	if b.runtime == 0 {
		b.runtime = suite.runtime
	}
	if b.spdk == "" || b.plugin == "" || b.runs < 1 || b.runtime < time.Second {
		return errors.New("it needs -spdk, -plugin, and at least one run of a second. Run: make bench")
	}
	if b.volumes <= fewVolumes {
		return fmt.Errorf("-volumes must be over %d", fewVolumes)
	}
	if b.cpus, err = twoCPUs(); err != nil {
		return err
	}
	if b.dir, err = tempDir(*drives, suite.inMemory, suite.gib); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	if err := os.MkdirAll(b.out, 0o755); err != nil {
		return err
	}
	return suite.run(&b, ctx)
}
