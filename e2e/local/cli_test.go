package local_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"
)

// orlop runs the plugin away from the checkout, and returns its stdout or an error with its stderr.
func (c *cluster) orlop(args ...string) (string, error) {
	var stderr bytes.Buffer
	command := exec.Command(inCheckout("bin/kubectl-orlop"), args...)
	command.Dir, command.Env, command.Stderr = c.dir, append(os.Environ(), "KUBECONFIG="+c.path("kubeconfig")), &stderr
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
			c.awaitOutput(t, "__complete drain node", "node-4")
			var drives []struct{ Node, Role, State string }
			must(t, json.Unmarshal([]byte(c.awaitOutput(t, "drives node-2 -o json")), &drives))
			wantEqual(t, "drives", fmt.Sprint(drives), "[{node-2 cache Claimed} {node-2 capacity Claimed} {node-2 capacity Claimed}]")
		}},
		{"Refusals", func(t *testing.T) {
			c.orlopRefuses(t, "drives node-9", "node-9", "kubectl get storagenodes")
			c.orlopRefuses(t, "drain node-9", "no data on", "node-9")
			c.orlopRefuses(t, "drain node-1 --undo", "does not drain")
			c.orlopRefuses(t, "status -o xml", "json or yaml")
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
