package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
)

const engineSocket = "engine.sock"

// node is a storage node. Its name is also its folder's.
type node struct {
	name  string
	ports nodePorts
	place
}

func (c *cluster) nodes() []node {
	nodes := make([]node, c.Nodes)
	for i, ports := range c.Ports[:c.Nodes] {
		nodes[i] = node{fmt.Sprintf("node-%d", i+1), ports, c.Network.place(i)}
	}
	return nodes
}

func (n node) agent() process  { return process{n.name, "agent"} }
func (n node) engine() process { return process{n.name, "engine"} }

// drives returns the cache file and then the capacity files.
func (n node) drives() []string {
	return []string{n.name + "/cache.img", n.name + "/capacity-0.img", n.name + "/capacity-1.img"}
}

func (n node) client() *engineclient.Client {
	return engineclient.New(filepath.Join(n.name, engineSocket))
}

// serving returns the engine's status, or a pendingError when it does not serve yet.
func (n node) serving(ctx context.Context) (*enginepb.Status, error) {
	engine := n.client()
	defer engine.Close()
	status, err := engine.Status(ctx)
	switch {
	case err != nil:
		return nil, pending("%s's engine: %v", n.name, err)
	case status.GetState() == enginepb.State_STATE_FAILED:
		return nil, fmt.Errorf("%s's engine failed: %s", n.name, status.GetError())
	case status.GetState() != enginepb.State_STATE_SERVING:
		return nil, pending("%s's engine to open its drives", n.name)
	}
	return status, nil
}

// engineProgram names the released engine, unless the environment asks for a test hook, which that one lacks.
func engineProgram() string {
	for _, hook := range []string{"ORLOP_TEST_DRIVES", "ORLOP_TEST_CARD", "ORLOP_TEST_LOAD"} {
		if os.Getenv(hook) != "" {
			return "orlop-engine-hooks"
		}
	}
	return "orlop-engine"
}

func (c *cluster) startEngine(n node) error {
	command := n.command(c.program(engineProgram()), "--socket", engineSocket, "--memory", strconv.FormatInt(c.Memory, 10))
	if cores := os.Getenv("ORLOP_TEST_CORES"); cores != "" {
		command.Args = append(command.Args, "--cores", cores)
	}
	command.Args = append(command.Args, strings.Fields(os.Getenv("ORLOP_TEST_ENGINE_FLAGS"))...)
	cpus, err := allowedCPUs()
	if err != nil {
		return err
	}
	// Linux stacks processes that wake each other on one CPU, which real nodes never share.
	// So the first is left to the first path's gateway.
	if n.name != c.nodes()[0].name && len(cpus) > 1 {
		command.Args = append(command.Args, "--cpus", strings.Join(cpus[1:], ","))
	}
	return n.engine().start(command)
}

func allowedCPUs() (cpus []string, err error) {
	var set unix.CPUSet
	err = unix.SchedGetaffinity(0, &set)
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
	}
	return cpus, err
}

func (c *cluster) startAgent(n node) error {
	command := n.command(c.program("orlop-agent"), "--kubeconfig", filepath.Join("..", kubeconfig),
		"--cluster", clusterName, "--namespace", namespace, "--node-name", n.name,
		"--address", n.Address, "--nvme-port", strconv.Itoa(n.ports.NVMe), "--peer-port", strconv.Itoa(n.ports.Peer),
		"--query-port", strconv.Itoa(n.ports.Query), "--nvme-tls-port", strconv.Itoa(n.ports.NVMeTLS),
		"--engine-socket", engineSocket, "--state-dir", ".", "--host-root", "/", "--scan-devices=false")
	command.Args = append(command.Args, strings.Fields(os.Getenv("ORLOP_TEST_AGENT_FLAGS"))...)
	// The agent runs wipefs, which is not on a plain user's PATH.
	command.Env = append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	return n.agent().start(command)
}

// withNode changes one node's processes, while no other command does.
func (c *cluster) withNode(ctx context.Context, number string, change func(node) error) (node, error) {
	if err := c.enter(); err != nil {
		return node{}, err
	}
	i, err := strconv.Atoi(number)
	if err != nil || i < 1 || i > c.Nodes {
		return node{}, fmt.Errorf("there is no node %q. Give a number from 1 to %d", number, c.Nodes)
	}
	unlockCluster, err := lock(ctx, ".", syscall.LOCK_SH)
	if err != nil {
		return node{}, err
	}
	defer unlockCluster()
	n := c.nodes()[i-1]
	if err := os.MkdirAll(n.name, 0o755); err != nil {
		return n, err
	}
	unlockNode, err := lock(ctx, n.name, syscall.LOCK_EX)
	if err != nil {
		return n, err
	}
	defer unlockNode()
	return n, change(n)
}

func (c *cluster) killNode(ctx context.Context, number string) error {
	_, err := c.withNode(ctx, number, func(n node) error { return kill(n.engine(), n.agent()) })
	return err
}

func (c *cluster) startNode(ctx context.Context, number string) error {
	n, err := c.withNode(ctx, number, func(n node) error {
		if err := c.enterRunning(); err != nil {
			return err
		}
		return errors.Join(
			revive(n.engine(), func() error { return c.startEngine(n) }),
			revive(n.agent(), func() error { return c.startAgent(n) }))
	})
	if err != nil {
		return err
	}
	return n.awaitStart(ctx, attachedVolumes(ctx))
}

// awaitStart gives the node time to open its own drives and learn of the volumes that it missed, since
// scripts connect next. One that cannot is still started: that may be what the script is trying out.
func (n node) awaitStart(ctx context.Context, volumes []v1alpha1.Volume) error {
	err := await(ctx, 15*time.Second, func(ctx context.Context) error {
		if err := checkAlive(n.engine(), n.agent()); err != nil {
			return err
		}
		status, err := n.serving(ctx)
		for i := range volumes {
			if pinned := volumes[i].Spec.Pinned; err == nil && (pinned == nil || pinned.Node == n.name) && !follows(status, &volumes[i]) {
				err = pending("%s to export volume %q", n.name, volumes[i].Name)
			}
		}
		return err
	})
	if err == nil || ctx.Err() != nil || checkAlive(n.engine(), n.agent()) != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "warning: %v\n", err)
	return nil
}

func revive(p process, start func() error) error {
	if p.dying() {
		if err := kill(p); err != nil {
			return err
		}
	}
	if p.alive() {
		return nil
	}
	return start()
}
