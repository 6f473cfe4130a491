// Package traffic reads the agents' counters, and turns two readings into rates.
package traffic

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	patience = 4 * time.Second
	maxBytes = 64 << 20
)

// Agents reaches each through the API server's proxy for its pod. One that is no pod, as in the local cluster, it asks directly.
type Agents struct {
	API  client.Reader
	Core typedcorev1.CoreV1Interface

	config *rest.Config
}

// NewAgents is to be called once for many scrapes.
func NewAgents(api client.Reader, core typedcorev1.CoreV1Interface, config *rest.Config) Agents {
	return Agents{API: api, Core: core, config: config}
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
	var pods corev1.PodList
	if err := a.API.List(ctx, &nodes); err != nil {
		return nil, err
	}
	if err := a.API.List(ctx, &pods, client.MatchingLabels{v1alpha1.NameLabel: v1alpha1.NodePodName}); err != nil {
		return nil, err
	}
	byNode := map[string]*corev1.Pod{}
	for i := range pods.Items {
		byNode[pods.Items[i].Spec.NodeName] = &pods.Items[i]
	}
	var asking errgroup.Group
	var lock sync.Mutex
	scrapes := map[string]Scrape{}
	asking.SetLimit(32)
	for _, node := range nodes.Items {
		asking.Go(func() error {
			text, err := a.ask(ctx, node.Status.Endpoint, byNode[node.Name], len(pods.Items) > 0)
			lock.Lock()
			defer lock.Unlock()
			scrapes[node.Name] = Scrape{time.Now(), text, err}
			return nil
		})
	}
	return scrapes, asking.Wait()
}

var direct = &http.Client{Transport: &http.Transport{}}

func (a Agents) ask(ctx context.Context, at v1alpha1.Endpoint, pod *corev1.Pod, hasPods bool) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	port := strconv.Itoa(int(at.QueryPort))
	if pod != nil {
		return a.Core.Pods(pod.Namespace).ProxyGet("http", pod.Name, port, "metrics", nil).DoRaw(ctx)
	} else if hasPods {
		return nil, fmt.Errorf("it has no %s pod", v1alpha1.NodePodName)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(at.Address, port)+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	answer, err := direct.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = answer.Body.Close() }()
	text, err := io.ReadAll(io.LimitReader(answer.Body, maxBytes))
	if answer.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%.200s", bytes.TrimSpace(text))
	}
	return text, err
}
