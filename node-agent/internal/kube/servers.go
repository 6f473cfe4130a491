package kube

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/job"
)

// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,resourceNames=kubernetes,verbs=get

const (
	// How long one API server has before the next is asked too.
	hedgeDelay        = 250 * time.Millisecond
	discoveryInterval = 30 * time.Second
)

// Servers reaches the API through whichever server answers, because one often dies with a storage node.
type Servers struct {
	config  *rest.Config
	options client.Options
	// The configured server's name, which every server has in its certificate.
	name  string
	usual client.Client

	mutex  sync.Mutex
	direct map[string]client.Client
	// The one that answered last is first.
	order []client.Client
}

func newServers(config *rest.Config, options client.Options) (*Servers, error) {
	s := &Servers{config: rest.CopyConfig(config), options: options}
	// A failover waits for these requests, so they must never queue behind a rate limit.
	s.config.QPS, s.config.RateLimiter = -1, nil
	address, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	s.name = address.Hostname()
	s.usual, err = client.New(s.config, options)
	s.order = []client.Client{s.usual}
	return s, err
}

// setupWithManager uses the given servers, or else keeps discovering them.
func (s *Servers) setupWithManager(mgr manager.Manager, addresses []string) error {
	// A server on loopback is a tunnel or a test's, and the addresses that it advertises may lead anywhere.
	if len(addresses) > 0 || s.name == "localhost" || net.ParseIP(s.name).IsLoopback() {
		return s.use(addresses)
	}
	return job.Add(mgr, job.Job{Name: "discovery", Reconciler: reconcile.Func(s.discover), Retry: discoveryInterval / 10})
}

// use sets the other servers, each as host:port.
func (s *Servers) use(addresses []string) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	direct, order := map[string]client.Client{}, []client.Client{s.usual}
	for _, address := range addresses {
		api := s.direct[address]
		if api == nil {
			config := rest.CopyConfig(s.config)
			config.Host, config.ServerName = "https://"+address, cmp.Or(config.ServerName, s.name)
			// NO_PROXY usually names the Service's address but not those behind it, so bypass any proxy.
			config.Proxy = noProxy
			var err error
			if api, err = client.New(config, s.options); err != nil {
				return err
			}
		}
		direct[address], order = api, append(order, api)
	}
	s.direct, s.order = direct, toFront(order, s.order[0])
	return nil
}

func noProxy(*http.Request) (*url.URL, error) { return nil, nil }

func toFront(order []client.Client, first client.Client) []client.Client {
	i := max(0, slices.Index(order, first))
	return slices.Concat(order[i:i+1], order[:i], order[i+1:])
}

// discover learns the servers behind the Service "kubernetes".
func (s *Servers) discover(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	slice, err := Get[discoveryv1.EndpointSlice](ctx, s, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "kubernetes"})
	if err != nil {
		return reconcile.Result{}, err
	}
	var addresses []string
	for _, endpoint := range slice.Endpoints {
		if len(endpoint.Addresses) > 0 && len(slice.Ports) > 0 && slice.Ports[0].Port != nil {
			addresses = append(addresses, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))))
		}
	}
	return reconcile.Result{RequeueAfter: discoveryInterval}, s.use(addresses)
}

// Get reads an object from the API, and not from a cache.
func Get[T any, P interface {
	*T
	client.Object
}](ctx context.Context, s *Servers, key client.ObjectKey) (P, error) {
	return Ask(ctx, s, func(ctx context.Context, api client.Client) (P, error) {
		object := P(new(T))
		return object, api.Get(ctx, key, object)
	})
}

// Create may reach several servers, so the object needs a name of its own. It is left as it was.
func (s *Servers) Create(ctx context.Context, object client.Object) error {
	_, err := Ask(ctx, s, func(ctx context.Context, api client.Client) (any, error) {
		return nil, api.Create(ctx, object.DeepCopyObject().(client.Object))
	})
	return err
}

// UpdateMap may reach several servers. The resourceVersion lets only one of them succeed.
func (s *Servers) UpdateMap(ctx context.Context, object *v1alpha1.ShardMap) (*v1alpha1.ShardMap, error) {
	return Ask(ctx, s, func(ctx context.Context, api client.Client) (*v1alpha1.ShardMap, error) {
		object := object.DeepCopy()
		return object, api.Update(ctx, object)
	})
}

// Ask makes a hedged request, and returns the first answer. A slow server's call stays open while
// the next is asked, because all of them may be slow.
func Ask[T any](ctx context.Context, s *Servers, call func(context.Context, client.Client) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	s.mutex.Lock()
	order := s.order
	s.mutex.Unlock()

	type result struct {
		api   client.Client
		value T
		err   error
	}
	results := make(chan result, len(order))
	var last result
	for asked, failed := 0, 0; failed < len(order); {
		var hedge <-chan time.Time
		if asked < len(order) {
			api := order[asked]
			asked, hedge = asked+1, time.After(hedgeDelay)
			go func() {
				value, err := call(ctx, api)
				results <- result{api, value, err}
			}()
		}
		select {
		case <-hedge:
		case last = <-results:
			if answered(last.err) {
				s.mutex.Lock()
				s.order = toFront(s.order, last.api)
				s.mutex.Unlock()
				return last.value, last.err
			}
			failed++
		}
	}
	return last.value, last.err
}

// answered is false for an error that another server might not give.
func answered(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return slices.Contains([]int32{http.StatusNotFound, http.StatusConflict, http.StatusUnprocessableEntity}, status.Status().Code)
	}
	return err == nil
}
