package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// controlVariable lets tests name a part of the control plane to `kill` and `start`.
const controlVariable = "ORLOP_TEST_CONTROL"

func (c *cluster) startOperator() error {
	// No kubelet runs the operator's DaemonSet, so its image is never pulled.
	return operator.start(exec.Command(c.program("orlop-operator"), "--kubeconfig", filepath.Join("..", kubeconfig),
		"--namespace", namespace, "--image", "localhost/orlop", "--leader-elect=false",
		"--health-probe-bind-address", "0", "--metrics-bind-address", fmt.Sprintf("%s:%d", loopback, c.Kubernetes.Metrics)))
}

func (c *cluster) startCSI(reserved []*os.File) error {
	command := exec.Command(c.program("orlop-csi"), "controller", "--kubeconfig", filepath.Join("..", kubeconfig),
		"--socket", csiSocket, "--namespace", namespace, "--test-host", testHost, "--leader-elect=false")
	command.ExtraFiles = reserved
	return csiDriver.start(command)
}

func isControlPart(name string) bool {
	return os.Getenv(controlVariable) != "" && (name == "kubernetes" || name == operator.name)
}

// changeControl kills a part, and starts it again if the command is `start`. Ports and credentials
// stay, so that the other processes reconnect.
func (c *cluster) changeControl(ctx context.Context, command, part string) error {
	if err := c.enterRunning(); err != nil {
		return err
	}
	unlock, err := lock(ctx, ".", syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	processes, start := c.kubernetes(), func() error { return c.startKubernetes(ctx, nil) }
	if part == operator.name {
		processes, start = []process{operator}, c.startOperator
	}
	if err := kill(processes...); err != nil || command == "kill" {
		return err
	}
	return start()
}
