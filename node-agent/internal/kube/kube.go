// Package kube is the agent's access to the Kubernetes API. Nothing in it needs the API to be up
// when it is made or started.
package kube

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/config"
)

// Timeout is how long a request may take.
const Timeout = 5 * time.Second

// API holds the ways to reach the API.
type API struct {
	// Client is uncached, and uses the configured server.
	Client client.Client
	// Servers is for the requests that a failover waits for.
	Servers *Servers
	Cache   *Cache
	Events  *Recorder
}

// Connect makes the clients, and adds to the manager what they run in the background.
func Connect(ctx context.Context, mgr manager.Manager, cfg config.Config) (api API, err error) {
	options, err := clientOptions()
	if err != nil {
		return api, err
	}
	if api.Client, err = client.New(mgr.GetConfig(), options); err != nil {
		return api, err
	}
	if api.Servers, err = newServers(mgr.GetConfig(), options); err != nil {
		return api, err
	}
	if api.Cache, err = newCache(ctx, mgr.GetConfig(), options, cfg); err != nil {
		return api, err
	}
	api.Events = newRecorder(api.Servers)
	return api, errors.Join(mgr.Add(api.Cache), api.Servers.setupWithManager(mgr, cfg.APIServers), api.Events.setupWithManager(mgr))
}

// clientOptions lists each kind, because the usual mapper would ask the API server for them.
func clientOptions() (client.Options, error) {
	scheme := runtime.NewScheme()
	err := errors.Join(corev1.AddToScheme(scheme), discoveryv1.AddToScheme(scheme), eventsv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Secret"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Node"), meta.RESTScopeRoot)
	mapper.Add(eventsv1.SchemeGroupVersion.WithKind("Event"), meta.RESTScopeNamespace)
	mapper.Add(discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), meta.RESTScopeNamespace)
	for _, kind := range []string{"StorageCluster", "StorageNode", "Drive", "Accelerator", "Volume", "Snapshot", "ShardMap"} {
		mapper.Add(v1alpha1.GroupVersion.WithKind(kind), meta.RESTScopeRoot)
	}
	return client.Options{Scheme: scheme, Mapper: mapper}, err
}

// IgnoreStale drops an error that a lagging cache causes. The cache's next event starts another run.
func IgnoreStale(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
