package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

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

func tempDir(parent string, inMemory bool, gib uint64) (string, error) {
	usual, kind := "/var/tmp", "folder on a disk"
	if inMemory {
		usual, kind = "/dev/shm", "tmpfs"
	}
	parent = cmp.Or(parent, usual)
	var space unix.Statfs_t
	if err := unix.Statfs(parent, &space); err != nil {
		return "", fmt.Errorf("%s: %w", parent, err)
	}
	if (space.Type == unix.TMPFS_MAGIC) != inMemory || space.Bavail*uint64(space.Bsize) < gib<<30 {
		return "", fmt.Errorf("%s is not a %s with %d GiB free. Name another with BENCH_FLAGS='-drives DIR'", parent, kind, gib)
	}
	return os.MkdirTemp(parent, "orlop-bench-")
}

func cpuList(cpus []int) string {
	var list []string
	for _, cpu := range cpus {
		list = append(list, strconv.Itoa(cpu))
	}
	return strings.Join(list, ",")
}

// command runs a program on those CPUs alone.
func (b *bench) command(ctx context.Context, cpus []int, program ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "taskset", append([]string{"-c", cpuList(cpus)}, program...)...)
	// DPDK leaves a folder there for each process.
	command.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+b.dir, "CEPH_CONF="+filepath.Join(b.dir, cephConfig))
	return command
}

func output(command *exec.Cmd) ([]byte, error) {
	out, err := command.Output()
	if failed := (*exec.ExitError)(nil); errors.As(err, &failed) {
		return nil, fmt.Errorf("%s: %w\n%s%s", command, err, out, failed.Stderr)
	}
	return out, err
}

// server starts a program, and returns how to stop it once it listens on the port, if it is given one.
func (b *bench) server(ctx context.Context, name, port string, command *exec.Cmd) (func(), error) {
	log, err := os.Create(filepath.Join(b.dir, name+".log"))
	if err != nil {
		return nil, err
	}
	command.Stdout, command.Stderr = log, log
	if err := errors.Join(command.Start(), log.Close()); err != nil {
		return nil, err
	}
	stop := func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	}
	if port == "" {
		return stop, nil
	}
	if err := awaitListener(ctx, port); err != nil {
		stop()
		text, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("%s did not start: %w\n%s", name, err, text)
	}
	return stop, nil
}

func sparseFile(name string, mib int64) error {
	return errors.Join(os.WriteFile(name, nil, 0o600), os.Truncate(name, mib<<20))
}

func freePort() (string, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}

func awaitListener(ctx context.Context, port string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for ctx.Err() == nil {
		if connection, err := new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+port); err == nil {
			return connection.Close()
		}
		time.Sleep(100 * time.Millisecond)
	}
	return ctx.Err()
}

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "==> "+format+"\n", args...)
}
