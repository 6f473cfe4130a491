// Package traffic reads the agents' counters, and turns two readings into rates.
package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/install"
	"orlop.io/orlop/internal/serving"
)

const (
	patience = 4 * time.Second
	maxBytes = 64 << 20
	// The local cluster has no chart to show its namespace.
	localNamespace = "orlop-system"
)

// Agents reaches each through a port-forward to its pod. One that is no pod, as in the local cluster, it asks directly.
// The API server's proxy would not do: it drops the token, and takes any certificate.
type Agents struct {
	api    client.Reader
	core   typedcorev1.CoreV1Interface
	config *rest.Config
	// A *serving.Client for each route.
	clients *sync.Map
}

// route is what a connection is good for. A pod's name is empty for a direct one.
type route struct {
	serving.Access
	namespace, pod string
}

// NewAgents is to be called once for many scrapes, which then share their connections.
func NewAgents(api client.Reader, core typedcorev1.CoreV1Interface, config *rest.Config) Agents {
	return Agents{api, core, config, new(sync.Map)}
}

// Scrape is one node's metrics, as text.
type Scrape struct {
	At   time.Time
	Text []byte
	Err  error
}

// Scrape asks every node that has reported.
func (a Agents) Scrape(ctx context.Context) (map[string]Scrape, error) {
	var nodes v1alpha1.StorageNodeList
	if err := a.api.List(ctx, &nodes); err != nil || len(nodes.Items) == 0 {
		return nil, err
	}
	routes, err := a.routes(ctx, nodes.Items)
	if err != nil {
		return nil, err
	}
	var asking errgroup.Group
	var lock sync.Mutex
	scrapes := map[string]Scrape{}
	asking.SetLimit(32)
	for _, node := range nodes.Items {
		asking.Go(func() error {
			text, err := a.ask(ctx, node.Status.Endpoint, routes[node.Name])
			lock.Lock()
			defer lock.Unlock()
			scrapes[node.Name] = Scrape{time.Now(), text, err}
			return nil
		})
	}
	return scrapes, asking.Wait()
}

// routes are by node. Only pods in Orlop's namespace count, since anyone can give a pod that label.
func (a Agents) routes(ctx context.Context, nodes []v1alpha1.StorageNode) (map[string]route, error) {
	namespace, err := install.Namespace(ctx, a.api, install.Agent)
	if err != nil {
		return nil, err
	}
	namespace = cmp.Or(namespace, localNamespace)
	access, err := serving.ReadAccess(ctx, a.api, namespace)
	if err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := a.api.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels{v1alpha1.NameLabel: v1alpha1.NodePodName}); err != nil {
		return nil, err
	}
	routes := map[string]route{}
	for _, pod := range pods.Items {
		routes[pod.Spec.NodeName] = route{access, namespace, pod.Name}
	}
	if len(pods.Items) == 0 {
		for _, node := range nodes {
			routes[node.Name] = route{Access: access, namespace: namespace}
		}
	}
	return routes, nil
}

func (a Agents) ask(ctx context.Context, at v1alpha1.Endpoint, r route) ([]byte, error) {
	if r == (route{}) {
		return nil, fmt.Errorf("it has no %s pod", v1alpha1.NodePodName)
	}
	agent, known := a.clients.Load(r)
	if !known {
		made, err := serving.NewClient(r.Access)
		if err != nil {
			return nil, err
		}
		if r.pod != "" {
			made.Transport.DialContext = a.forwardTo(r.namespace, r.pod)
		}
		// A dial outlasts the scrape that began it, and those to a dead node must not pile up.
		made.Transport.MaxConnsPerHost = 1
		agent, _ = a.clients.LoadOrStore(r, made)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	text, err := agent.(*serving.Client).Ask(ctx, http.MethodGet, net.JoinHostPort(at.Address, strconv.Itoa(int(at.QueryPort))), "/metrics", nil, maxBytes)
	if r.pod != "" && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
		err = fmt.Errorf("the agent of pod %s/%s does not answer on loopback: %w. Read its log, or wait if an upgrade has not reached it yet", r.namespace, r.pod, err)
	}
	return text, err
}
