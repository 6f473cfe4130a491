// Package local_test tries the real programs together, through hack/local.
package local_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
)

// cluster is a folder for hack/local. Nodes count from 1, as they do there.
type cluster struct {
	dir string
	// When workDir is set, commands run there and name the folder by a relative path.
	workDir string
	// What commands get beside the test's own environment.
	env []string
	// Nil for a cluster on loopback.
	network *network
	// Made on first use after each `up`.
	client client.Client
}

// smallDrives are the least that a cluster can have. A node's capacity is smallCapacity.
var smallDrives = []string{"--cache", "256Mi", "--capacity", "256Mi"}

const (
	smallCapacity = 512 * mib
	leastMemory   = "ORLOP_TEST_MEMORY=256Mi"
)

// newCluster stops and removes whatever is in dir when the test ends, and shows the logs of one that failed.
func newCluster(t *testing.T, dir string, env ...string) *cluster {
	t.Helper()
	c := &cluster{dir: dir, env: env}

	// A test that is interrupted or times out runs no clean-up, but its end closes this pipe.
	sweeper := exec.Command("sh", "-c", `read -r _; "$0" down --dir "$1" && rm -rf "$1"`, inCheckout("hack/local"), dir)
	sweeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	pipe, err := sweeper.StdinPipe()
	must(t, err)
	must(t, sweeper.Start())

	t.Cleanup(func() {
		if t.Failed() {
			c.showLogs(t)
			c.keepLogs(t)
		}
		must(t, errors.Join(pipe.Close(), sweeper.Wait()))
	})
	return c
}

// memoryDir is for tests that write many times what the drives hold.
func memoryDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/dev/shm", "orlop-test-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

func (c *cluster) up(t *testing.T, flags ...string) *cluster {
	t.Helper()
	began := time.Now()
	c.client = nil
	c.do(t, append([]string{"up"}, flags...)...)
	t.Logf("up %s took %.1f s", strings.Join(flags, " "), time.Since(began).Seconds())
	return c
}

func (c *cluster) command(args ...string) *exec.Cmd {
	command := exec.Command(inCheckout("hack/local"), args...)
	if c.network != nil {
		command = c.network.places[controlPlane].command(inCheckout("hack/local"), args...)
	}
	command.Dir, command.Env = c.workDir, append(os.Environ(), c.env...)
	return command
}

func (c *cluster) dirArgument() string {
	if c.workDir == "" {
		return c.dir
	}
	return strings.TrimPrefix(c.dir, c.workDir+"/")
}

// try returns a command's stdout, or an error with its stderr.
func (c *cluster) try(args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	command := c.command(append(args[:len(args):len(args)], "--dir", c.dirArgument())...)
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		err = fmt.Errorf("hack/local %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return stdout, err
}

// do runs a command that prints nothing.
func (c *cluster) do(t *testing.T, args ...string) {
	t.Helper()
	stdout, err := c.try(args...)
	must(t, err)
	if len(stdout) > 0 {
		t.Fatalf("%s printed %q", args[0], stdout)
	}
}

// refuses runs a command that must fail, with all of these words in its message.
func (c *cluster) refuses(t *testing.T, args []string, words ...string) {
	t.Helper()
	stdout, err := c.try(args...)
	if err == nil || len(stdout) > 0 {
		t.Fatalf("%q printed %q and returned %v", args, stdout, err)
	}
	_, message, _ := strings.Cut(err.Error(), "error: ")
	must(t, mentions(message, words...))
	t.Log(strings.TrimSpace(strings.SplitN(message, "\n\n", 2)[0]))
}

func (c *cluster) query(t *testing.T, into any, args ...string) {
	t.Helper()
	stdout, err := c.try(args...)
	must(t, err)
	must(t, json.Unmarshal(stdout, into))
}

func (c *cluster) each(t *testing.T, command string, nodes ...int) {
	t.Helper()
	must(t, inParallel(len(nodes), len(nodes), func(i int) error {
		_, err := c.try(command, strconv.Itoa(nodes[i]))
		return err
	}))
}

type usage struct{ LogicalBytes, StoredBytes int64 }

func (c *cluster) usage(t *testing.T) (u usage) {
	t.Helper()
	c.query(t, &u, "usage")
	return u
}

func (c *cluster) path(elements ...string) string {
	return filepath.Join(append([]string{c.dir}, elements...)...)
}

func nodeName(node int) string { return fmt.Sprintf("node-%d", node) }

// nodes lists the numbers of all nodes but the given ones.
func (c *cluster) nodes(except ...int) (nodes []int) {
	for node := 1; ; node++ {
		if _, err := os.Stat(c.path(nodeName(node))); err != nil {
			return nodes
		}
		if !slices.Contains(except, node) {
			nodes = append(nodes, node)
		}
	}
}

// pid reads the file of a process such as "node-1/engine".
func (c *cluster) pid(t *testing.T, process string) int {
	t.Helper()
	text, err := os.ReadFile(c.path(process + ".pid"))
	must(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(t, err)
	return pid
}

func (c *cluster) signal(t *testing.T, process string, signal syscall.Signal) {
	t.Helper()
	must(t, syscall.Kill(c.pid(t, process), signal))
}

func (c *cluster) status(node int) (*enginepb.Status, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	engine := c.engineClient(node)
	defer engine.Close()
	return engine.Status(ctx)
}

func (c *cluster) engineClient(node int) *engineclient.Client {
	return engineclient.New(c.path(nodeName(node), "engine.sock"))
}

func (c *cluster) api(t *testing.T) client.Client {
	t.Helper()
	if c.client == nil {
		c.client = newClient(t, c.restConfig(t))
	}
	return c.client
}

func (c *cluster) restConfig(t *testing.T) *rest.Config {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", c.path("kubeconfig"))
	must(t, err)
	config.QPS = -1
	if c.network != nil {
		config.Dial, config.Proxy = c.network.places[controlPlane].dial, http.ProxyURL(nil)
	}
	return config
}

func newClient(t *testing.T, config *rest.Config) client.Client {
	t.Helper()
	scheme := runtime.NewScheme()
	must(t, errors.Join(corev1.AddToScheme(scheme), discoveryv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	api, err := client.New(config, client.Options{Scheme: scheme})
	must(t, err)
	return api
}

// keepLogs copies the whole logs to where `go test -artifacts` keeps them.
func (c *cluster) keepLogs(t *testing.T) {
	t.Helper()
	logs, _ := fs.Glob(os.DirFS(c.dir), "*/*.log")
	for _, log := range logs {
		text, _ := os.ReadFile(c.path(log))
		_ = os.WriteFile(filepath.Join(t.ArtifactDir(), strings.ReplaceAll(log, "/", "-")), text, 0o644)
	}
}

func (c *cluster) showLogs(t *testing.T) {
	t.Helper()
	logs, _ := filepath.Glob(c.path("*", "*.log"))
	for _, log := range logs {
		if name := filepath.Base(log); name != "etcd.log" && !strings.HasPrefix(name, "kube-apiserver") {
			text, _ := os.ReadFile(log)
			t.Logf("%s ends with:\n%s", log, text[max(0, len(text)-1500):])
		}
	}
}
