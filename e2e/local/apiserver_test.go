package local_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// TestFaultFrozenAPIServer tells the agents of the first API server only. They find the second as in a
// real cluster, which needs addresses other than loopback.
func TestFaultFrozenAPIServer(t *testing.T) {
	c := newNetworkedCluster(t, 3, 2)
	second := c.restConfig(t)
	second.Host = strings.Replace(second.Host, addressOf(controlPlane), addressOf(controlPlane+1), 1)
	c.client = newClient(t, second)

	var tests []subtest
	for _, fault := range []struct {
		name  string
		limit time.Duration
		away  outage
	}{{"Killed", 3 * time.Second, c.killEngine}, {"Frozen", 6 * time.Second, c.freezeEngine}, {"Stopped", time.Second, c.stopEngine}} {
		for _, victim := range []int{1, 3} {
			tests = append(tests, subtest{fmt.Sprint(fault.name, victim), func(t *testing.T) {
				c.forgetSecondServer(t)
				c.pausesUnder(fault.limit, c.withAPIServer(fault.away), victim)(t)
			}})
		}
	}
	inTurn(t, tests)
}

// forgetSecondServer restarts the agents, since one keeps to the server that answered last.
func (c *cluster) forgetSecondServer(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		var slice discoveryv1.EndpointSlice
		err := c.api(t).Get(t.Context(), client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "kubernetes"}, &slice)
		if err == nil && len(slice.Endpoints) != 2 {
			err = fmt.Errorf("the API lists the servers %v", slice.Endpoints)
		}
		return err
	})
	for _, node := range c.nodes() {
		c.signal(t, nodeName(node)+"/agent", syscall.SIGKILL)
	}
	c.each(t, "start", c.nodes()...)
}

// withAPIServer also freezes the node's agent and the first API server, until I/O has been seen to go on.
func (c *cluster) withAPIServer(away outage) outage {
	return func(t *testing.T, node int) func() {
		thawServer, thawAgent := c.freeze(t, "control/kube-apiserver"), c.freeze(t, nodeName(node)+"/agent")
		restore := away(t, node)
		return func() {
			thawServer()
			thawAgent()
			restore()
		}
	}
}
