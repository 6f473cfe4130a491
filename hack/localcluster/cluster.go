package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	stateFile  = "cluster.json"
	kubeconfig = "kubeconfig"
	controlDir = "control"

	clusterName = "main"
	namespace   = "orlop-system"
	testHost    = v1alpha1.TestHost
	loopback    = "127.0.0.1"
)

// The control plane's processes.
var (
	etcd      = process{controlDir, "etcd"}
	apiServer = process{controlDir, "kube-apiserver"}
	operator  = process{controlDir, "operator"}
	csiDriver = process{controlDir, "csi"}
)

// cluster is one folder's cluster. The exported fields are its state file.
type cluster struct {
	shape
	Memory int64 `json:"memoryBytes"`
	// There are ports for nodes that are yet to be added, too.
	Ports      []nodePorts     `json:"ports"`
	Kubernetes kubernetesPorts `json:"kubernetes"`
	Network    network         `json:"network,omitzero"`

	dir      string
	checkout string
}

type nodePorts struct {
	NVMe    int `json:"nvme"`
	Peer    int `json:"peer"`
	Query   int `json:"query"`
	NVMeTLS int `json:"nvmeTLS"`
}

var errNoCluster = errors.New("holds no cluster. Run: hack/local up")

// enter changes to the cluster's folder and reads its state.
func (c *cluster) enter() error {
	err := os.Chdir(c.dir)
	var state []byte
	if err == nil {
		state, err = os.ReadFile(stateFile)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s %w", c.dir, errNoCluster)
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(state, c); err != nil || c.Nodes < 1 || c.Copies < 1 || len(c.Ports) != maxNodes {
		return fmt.Errorf("%s is not a local cluster's file. Use another folder", filepath.Join(c.dir, stateFile))
	}
	return nil
}

func (c *cluster) enterRunning() error {
	if err := c.enter(); err != nil {
		return err
	}
	if !c.running() {
		return fmt.Errorf("the cluster in %s is down. Run: hack/local up", c.dir)
	}
	return nil
}

func (c *cluster) save() error {
	state, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	// Other commands may be reading it.
	if err := os.WriteFile(stateFile+".new", append(state, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(stateFile+".new", stateFile)
}

func (c *cluster) processes() []process {
	all := append(c.kubernetes(), operator, csiDriver)
	for _, n := range c.nodes() {
		all = append(all, n.agent(), n.engine())
	}
	return all
}

func (c *cluster) running() bool { return slices.ContainsFunc(c.processes(), process.alive) }

func (c *cluster) program(name string) string { return filepath.Join(c.checkout, "bin", name) }

func (c *cluster) down(ctx context.Context) error {
	unlock, err := lock(ctx, c.dir, syscall.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer unlock()
	if err := c.enter(); errors.Is(err, errNoCluster) {
		return nil
	} else if err != nil {
		return err
	}
	if err := kill(c.processes()...); err != nil {
		return err
	}
	// A script's `kill -0` finds a zombie too. Init may be slow to reap them, or never do so.
	_ = await(ctx, 3*time.Second, func(context.Context) error {
		if slices.ContainsFunc(c.processes(), process.listed) {
			return pending("init to reap the processes")
		}
		return nil
	})
	return nil
}

// lock takes a flock on a folder.
func lock(ctx context.Context, dir string, how int) (unlock func(), err error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	err = await(ctx, 10*time.Minute, func(context.Context) error {
		if err := syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB); err != nil {
			return pending("another command to finish in %s: %v", dir, err)
		}
		return nil
	})
	if err != nil {
		unlock()
	}
	return unlock, err
}
