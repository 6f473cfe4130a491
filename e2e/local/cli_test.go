package local_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/node-agent/query"
)

// plugin runs through kubectl, away from the checkout.
func (c *cluster) plugin(args ...string) *exec.Cmd {
	command := exec.Command(setUpTool("kube", "kubectl"), append([]string{"orlop"}, args...)...)
	command.Dir, command.Env = c.dir, append(os.Environ(), "KUBECONFIG="+c.path("kubeconfig"), "PATH="+inCheckout("bin"))
	return command
}

// setUpTool finds a program in the folder that a set-up script prints.
func setUpTool(script, name string) string {
	folder, err := exec.Command(inCheckout("hack/setup/" + script + ".sh")).Output()
	if err != nil {
		panic(fmt.Sprintf("hack/setup/%s.sh: %v", script, err))
	}
	return filepath.Join(strings.TrimSpace(string(folder)), name)
}

// orlop returns the plugin's stdout, or an error with its stderr.
func (c *cluster) orlop(args ...string) (string, error) {
	var stderr bytes.Buffer
	command := c.plugin(args...)
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		err = fmt.Errorf("kubectl orlop %q: %w: %s", args, err, &stderr)
	}
	return string(stdout), err
}

func (c *cluster) awaitOutput(t *testing.T, args string, words ...string) (output string) {
	t.Helper()
	eventually(t, func() (err error) {
		if output, err = c.orlop(strings.Fields(args)...); err != nil {
			return err
		}
		time.Sleep(200 * time.Millisecond)
		return mentions(output, words...)
	})
	t.Logf("kubectl orlop %s\n%s", args, output)
	return output
}

func (c *cluster) orlopRefuses(t *testing.T, args string, words ...string) {
	t.Helper()
	_, err := c.orlop(strings.Fields(args)...)
	if err == nil {
		t.Fatalf("kubectl orlop %s succeeded", args)
	}
	_, message, _ := strings.Cut(err.Error(), "error: ")
	must(t, mentions(message, words...))
}

func TestPlugin(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "4"}, smallDrives...)...)
	v, data := c.anyPathVolume(t, "orders", "32Mi"), bytes.Repeat(randomBytes(1, 4*mib), 2)
	host := v.connect(t, 1)
	must(t, write(host, 0, data))
	host.Close()

	inTurn(t, []subtest{
		{"Healthy", func(t *testing.T) {
			text := c.awaitOutput(t, "status", "is healthy", "4 of 4 up", "1 volume.", "Writes go on if 1 more node fails", "lost if 2 more", "on 8.0 MiB of data")
			if mentions(text, "degraded") == nil || mentions(text, "problem") == nil {
				t.Error("that is not how a healthy cluster reads")
			}
			c.awaitOutput(t, "volumes", "orders", "3/3", "32 MiB")
			completion := c.plugin("__complete", "drain", "node")
			completion.Path, completion.Args = inCheckout("bin/kubectl-orlop"), completion.Args[1:]
			names, err := completion.Output()
			must(t, errors.Join(err, mentions(string(names), "node-4")))
			var drives []struct{ Node, Role, State string }
			must(t, json.Unmarshal([]byte(c.awaitOutput(t, "drives node-2 -o json")), &drives))
			wantEqual(t, "drives", fmt.Sprint(drives), "[{node-2 cache Claimed} {node-2 capacity Claimed} {node-2 capacity Claimed}]")
		}},
		{"Refusals", func(t *testing.T) {
			c.orlopRefuses(t, "drives node-9", "node-9", "kubectl get storagenodes")
			c.orlopRefuses(t, "drain node-9", "no data on", "node-9")
			c.orlopRefuses(t, "drain node-1 --undo", "does not drain")
			c.orlopRefuses(t, "status -o xml", "json or yaml")
			c.orlopRefuses(t, "top pods", "volumes, nodes or drives")
			c.orlopRefuses(t, "bench swep", "sweep")
			c.orlopRefuses(t, "check", "--image")
			c.orlopRefuses(t, "wipe main", "not a cluster's id")
			c.orlopRefuses(t, "wipe --destroy-all-data "+c.storageCluster(t).Status.ID, "Delete it first")
			c.orlopRefuses(t, "wipe 7f1c2a9e-3d41-4b5a-8c6d-0e9f8a7b6c5d", "--destroy-all-data")
		}},
		{"KilledNode", func(t *testing.T) {
			began := time.Now()
			c.each(t, "kill", 2)
			c.awaitOutput(t, "status", "is degraded", "3 of 4 up", `- Node "node-2" cannot be reached`, "Volumes: orders", "can make writes wait")
			t.Logf("status named the node after %.1f s", time.Since(began).Seconds())
			if time.Since(began) > 15*time.Second {
				t.Error("that is over 15 s")
			}
			c.awaitOutput(t, "volumes", "degraded", "2/3")
			c.each(t, "start", 2)
			c.awaitHealthy(t)
			c.awaitOutput(t, "status -o yaml", "state: healthy", "problems: []")
		}},
		{"DrainDrive", c.testDrainDrive},
		{"Drain", func(t *testing.T) {
			before := c.storageCluster(t)
			c.awaitOutput(t, "drain node-4", "can be switched off")
			drained := c.storageCluster(t)
			c.orlopRefuses(t, "drain node-3", "no other failure domain")
			wantEqual(t, "the spec is as it was", reflect.DeepEqual(c.storageCluster(t).Spec, drained.Spec), true)
			c.each(t, "kill", 4)
			c.awaitOutput(t, "status", "is healthy", "3 of 3 up")
			must(t, expect(0, data, v.connect(t, 1)))

			c.awaitOutput(t, "drain node-4 --undo", "as before")
			c.each(t, "start", 4)
			after := c.storageCluster(t)
			wantEqual(t, "the object is as it was", reflect.DeepEqual(after.Spec, before.Spec) && len(after.Annotations) == len(before.Annotations), true)
			c.awaitOutput(t, "status", "is healthy", "4 of 4 up")
		}},
	})
}

// testTop needs a load on the claim shop/orders.
func (c *cluster) testTop(t *testing.T, l *load) {
	must(t, l.await(mib))
	c.awaitOutput(t, "top drives --interval 500ms", "node-3", "cache.img", "capacity-1.img")
	c.awaitOutput(t, "top node --interval 200ms", "node-2")
	var rates []struct {
		Claim string
		Write struct{ BytesPerSecond, LatencySeconds float64 }
	}
	before, began := l.written.Load(), time.Now()
	must(t, json.Unmarshal([]byte(c.awaitOutput(t, "top -n shop --interval 4s -o json")), &rates))
	want := float64(l.written.Load()-before) / time.Since(began).Seconds()
	if len(rates) != 1 || rates[0].Claim != "orders" || math.Abs(rates[0].Write.BytesPerSecond-want) > want/3 || rates[0].Write.LatencySeconds <= 0 {
		t.Fatalf("the host wrote %.0f bytes a second", want)
	}
}

// testBundle needs node-3 to be down.
func (c *cluster) testBundle(t *testing.T) {
	must(t, c.api(t).Patch(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}},
		client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"annotations": {"example.com/password": "swordfish"}}}`))))
	c.awaitOutput(t, "support-bundle bundle.tar.gz", "Wrote")
	c.orlopRefuses(t, "support-bundle bundle.tar.gz", "exists")
	content, err := exec.Command("tar", "-xzOf", c.path("bundle.tar.gz")).Output()
	must(t, errors.Join(err, mentions(string(content), "kind: ShardMap", "kind: PersistentVolume", "kind: Event", `orlop_engine_serving{node="node-2"} 1`, "metrics/node-3.txt: ")))
	secrets := [][]byte{[]byte("swordfish"), c.secret(t, "orlop-cluster-main").Data["key"], c.secret(t, "orlop-host-key").Data["key"], c.secret(t, "orlop-query").Data[query.TokenField]}
	for i, secret := range secrets {
		if bytes.Contains(content, secret) || bytes.Contains(content, base64.StdEncoding.AppendEncode(nil, secret)) {
			t.Errorf("it has secret number %d", i)
		}
	}
}
