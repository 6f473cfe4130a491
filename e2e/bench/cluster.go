package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/util/wait"

	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
)

func (b *bench) clusterFile(name ...string) string {
	return filepath.Join(append([]string{b.dir, "cluster"}, name...)...)
}

// withCluster runs a new local cluster of that shape while it calls use.
func (b *bench) withCluster(ctx context.Context, shape []string, use func() error) (err error) {
	defer func() {
		err = errors.Join(err, b.local(context.WithoutCancel(ctx), nil, "down"), os.RemoveAll(b.clusterFile()))
	}()
	if err := b.local(ctx, nil, append([]string{"up"}, shape...)...); err != nil {
		return err
	}
	return use()
}

// local runs hack/local, and decodes what it prints unless into is nil.
func (b *bench) local(ctx context.Context, into any, args ...string) error {
	text, err := output(b.command(ctx, b.cpus[:], append([]string{"hack/local", "--dir", b.clusterFile()}, args...)...))
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal(text, into)
}

func (b *bench) primedVolume(ctx context.Context, mib int, data []string, flags ...string) (client, error) {
	to, err := b.volume(ctx, "bench", mib, flags...)
	if err != nil {
		return client{}, err
	}
	return to, b.prime(ctx, to, data)
}

// volume returns a client on the volume's first path, in place of any earlier client.
func (b *bench) volume(ctx context.Context, name string, mib int, flags ...string) (client, error) {
	var volume struct {
		NQN, HostNQN string
		DHCHAPKey    string
		Paths        [1]struct {
			Address string
			Port    int
		}
	}
	if err := b.local(ctx, &volume, append([]string{"volume", name, fmt.Sprint(mib, "Mi")}, flags...)...); err != nil {
		return client{}, err
	}
	to := path{volume.NQN, volume.HostNQN, volume.Paths[0].Address, strconv.Itoa(volume.Paths[0].Port)}
	if slices.Contains(flags, "--tls") {
		return b.tlsClient(to, volume.DHCHAPKey)
	}
	return b.nvmeClient(to.attach("volume"))
}

// stored waits until the nodes have nothing left to do, and returns the bytes of their blocks.
func (b *bench) stored(ctx context.Context) (float64, error) {
	var usage struct{ StoredBytes float64 }
	err := b.local(ctx, &usage, "usage")
	return usage.StoredBytes, err
}

func (b *bench) settle(ctx context.Context) error { return errorOf(b.stored(ctx)) }

func (b *bench) engineClient(node int) *engineclient.Client {
	return engineclient.New(b.clusterFile(fmt.Sprint("node-", node), "engine.sock"))
}

func (b *bench) status(ctx context.Context, node int) (*enginepb.Status, error) {
	engine := b.engineClient(node)
	defer engine.Close()
	return engine.Status(ctx)
}

// pool is the first node's.
func (b *bench) pool(ctx context.Context) (*enginepb.PoolStatus, error) {
	status, err := b.status(ctx, 1)
	return status.GetPool(), err
}

func poll(ctx context.Context, isDone func() (bool, error)) error {
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 10*time.Minute, true, func(context.Context) (bool, error) { return isDone() })
}

func seconds(job func() error) (float64, error) {
	began := time.Now()
	err := job()
	return time.Since(began).Seconds(), err
}

func (b *bench) engine(node int) (procfs.Proc, error) {
	text, err := os.ReadFile(b.clusterFile(fmt.Sprint("node-", node), "engine.pid"))
	if err != nil {
		return procfs.Proc{}, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return procfs.Proc{}, err
	}
	return procfs.NewProc(pid)
}
