// Bench measures Orlop against a plain SPDK mirror, on the same two cores. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"
)

const (
	volumeMiB = 2048
	copies    = 3
	// target is the least share of the mirror's IOPS that Orlop must reach.
	target = 0.5
)

type bench struct {
	spdk, plugin string
	dir          string
	cpus         [2]int
	runs         int
	runtime      time.Duration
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
	var b bench
	flag.StringVar(&b.spdk, "spdk", "", "SPDK's folder")
	flag.StringVar(&b.plugin, "plugin", "", "SPDK's bdev plugin for fio")
	tmpfs := flag.String("tmpfs", "/dev/shm", "where the drives go; it needs 10 GiB")
	flag.IntVar(&b.runs, "runs", 3, "how many runs each system gets")
	flag.DurationVar(&b.runtime, "runtime", 20*time.Second, "the length of a run")
	flag.Parse()
	if b.spdk == "" || b.plugin == "" || b.runs < 1 || b.runtime < time.Second {
		return errors.New("it needs -spdk, -plugin, and at least one run of a second. Run: make bench")
	}
	if b.cpus, err = twoCPUs(); err != nil {
		return err
	}
	if b.dir, err = tempDir(*tmpfs); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()

	// One after the other, because the mirror polls even when it is idle.
	mirror, err := b.mirror(ctx)
	if err != nil {
		return fmt.Errorf("the mirror: %w", err)
	}
	orlop, err := b.orlop(ctx)
	if err != nil {
		return fmt.Errorf("the local cluster: %w", err)
	}
	return report(mirror, orlop)
}

func twoCPUs() ([2]int, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return [2]int{}, err
	}
	if allowed.Count() < 2 {
		return [2]int{}, errors.New("this process may use only one CPU, and the benchmark needs two")
	}
	var cpus []int
	for cpu := 0; len(cpus) < 2; cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return [2]int(cpus), nil
}

func tempDir(parent string) (string, error) {
	var space unix.Statfs_t
	if err := unix.Statfs(parent, &space); err != nil {
		return "", fmt.Errorf("%s: %w", parent, err)
	}
	if space.Type != unix.TMPFS_MAGIC || space.Bavail*uint64(space.Bsize) < 10<<30 {
		return "", fmt.Errorf("%s is not a tmpfs with 10 GiB free. Name another with BENCH_FLAGS='-tmpfs DIR'", parent)
	}
	return os.MkdirTemp(parent, "orlop-bench-")
}

// command runs a program on those CPUs alone.
func (b *bench) command(ctx context.Context, cpus []int, program ...string) *exec.Cmd {
	var list []string
	for _, cpu := range cpus {
		list = append(list, strconv.Itoa(cpu))
	}
	command := exec.CommandContext(ctx, "taskset", append([]string{"-c", strings.Join(list, ",")}, program...)...)
	// DPDK leaves a folder there for each process.
	command.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+b.dir)
	return command
}

func output(command *exec.Cmd) ([]byte, error) {
	out, err := command.Output()
	if failed := (*exec.ExitError)(nil); errors.As(err, &failed) {
		return nil, fmt.Errorf("%s: %w\n%s%s", command, err, out, failed.Stderr)
	}
	return out, err
}

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "==> "+format+"\n", args...)
}

func report(mirror, orlop []result) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "\n8 KiB random, 70% reads, depth 64\tIOPS\tlowest\thighest\tmean read\tmean write")
	row := func(name string, runs []result) float64 {
		slices.SortFunc(runs, func(a, b result) int { return int(a.iops() - b.iops()) })
		median := runs[len(runs)/2]
		_, _ = fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.0f\t%.0f µs\t%.0f µs\n", name, median.iops(),
			runs[0].iops(), runs[len(runs)-1].iops(), median.Read.Latency.Mean/1000, median.Write.Latency.Mean/1000)
		return median.iops()
	}
	baseline := row("SPDK mirror", mirror)
	share := row("Orlop", orlop) / baseline
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Printf("\nOrlop reaches %.2f times the mirror's IOPS.\n", share)
	if share < target {
		return fmt.Errorf("that is under the target of %.2f", target)
	}
	return nil
}
