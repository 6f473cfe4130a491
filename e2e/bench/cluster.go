package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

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

// primedVolume returns a client on the volume's first path.
func (b *bench) primedVolume(ctx context.Context, mib int, data []string, flags ...string) (client, error) {
	var volume struct {
		NQN, HostNQN string
		Paths        [1]struct {
			Address string
			Port    int
		}
	}
	if err := b.local(ctx, &volume, append([]string{"volume", "bench", fmt.Sprint(mib, "Mi")}, flags...)...); err != nil {
		return client{}, err
	}
	to, err := b.nvmeClient(path{volume.NQN, volume.HostNQN, volume.Paths[0].Address, strconv.Itoa(volume.Paths[0].Port)})
	if err != nil {
		return client{}, err
	}
	return to, b.prime(ctx, to, data)
}

// pool is the first node's.
func (b *bench) pool(ctx context.Context) (*enginepb.PoolStatus, error) {
	engine := engineclient.New(b.clusterFile("node-1", "engine.sock"))
	defer engine.Close()
	status, err := engine.Status(ctx)
	return status.GetPool(), err
}

// engine is the first node's.
func (b *bench) engine() (procfs.Proc, error) {
	text, err := os.ReadFile(b.clusterFile("node-1", "engine.pid"))
	if err != nil {
		return procfs.Proc{}, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return procfs.Proc{}, err
	}
	return procfs.NewProc(pid)
}
