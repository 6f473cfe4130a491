package agent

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

	"orlop.io/orlop/api/v1alpha1"
)

// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,resourceNames=kubernetes,verbs=get

const (
	// How long one API server has before the next is asked too.
	serverPatience    = 250 * time.Millisecond
	discoveryInterval = 30 * time.Second
)

// servers reaches the API through whichever server answers, since one often dies with a storage node.
type servers struct {
	config  *rest.Config
	options client.Options
	// The configured server's name, which all of them have in their certificates.
	name  string
	usual client.Client

	mutex  sync.Mutex
	direct map[string]client.Client
	// The one that answered last is first.
	order []client.Client
}

func newServers(config *rest.Config, options client.Options) (*servers, error) {
	s := &servers{config: rest.CopyConfig(config), options: options}
	// A swap must never queue behind a rate limit.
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

// use sets the other servers, each as host:port.
func (s *servers) use(addresses []string) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	direct, order := map[string]client.Client{}, []client.Client{s.usual}
	for _, address := range addresses {
		api := s.direct[address]
		if api == nil {
			config := rest.CopyConfig(s.config)
			config.Host, config.ServerName = "https://"+address, cmp.Or(config.ServerName, s.name)
			// NO_PROXY names the Service's address, and seldom those behind it.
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
func (s *servers) discover(ctx context.Context) (time.Duration, error) {
	// This is a tunnel or a server for tests, and the addresses that it advertises may lead anywhere.
	if s.name == "localhost" || net.ParseIP(s.name).IsLoopback() {
		return discoveryInterval, nil
	}
	slice, err := get[discoveryv1.EndpointSlice](ctx, s, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "kubernetes"})
	if err != nil {
		return discoveryInterval / 10, err
	}
	var addresses []string
	for _, endpoint := range slice.Endpoints {
		if len(endpoint.Addresses) > 0 && len(slice.Ports) > 0 && slice.Ports[0].Port != nil {
			addresses = append(addresses, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))))
		}
	}
	return discoveryInterval, s.use(addresses)
}

// get reads an object live.
func get[T any, P interface {
	*T
	client.Object
}](ctx context.Context, s *servers, key client.ObjectKey) (P, error) {
	return ask(ctx, s, func(ctx context.Context, api client.Client) (P, error) {
		object := P(new(T))
		return object, api.Get(ctx, key, object)
	})
}

// update may reach several servers. The resourceVersion lets only one of them succeed.
func (s *servers) update(ctx context.Context, object *v1alpha1.ShardMap) (*v1alpha1.ShardMap, error) {
	return ask(ctx, s, func(ctx context.Context, api client.Client) (*v1alpha1.ShardMap, error) {
		object := object.DeepCopy()
		return object, api.Update(ctx, object)
	})
}

// ask gives the first answer. A slow server's call stays open while the next is asked, because all
// of them may be slow.
func ask[T any](ctx context.Context, s *servers, call func(context.Context, client.Client) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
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
		var impatient <-chan time.Time
		if asked < len(order) {
			api := order[asked]
			asked, impatient = asked+1, time.After(serverPatience)
			go func() {
				value, err := call(ctx, api)
				results <- result{api, value, err}
			}()
		}
		select {
		case <-impatient:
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

// answered is false where another server might do better.
func answered(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return slices.Contains([]int32{http.StatusNotFound, http.StatusConflict, http.StatusUnprocessableEntity}, status.Status().Code)
	}
	return err == nil
}
