package job

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// Signal lets one job start runs of others. The zero value is ready to use.
type Signal struct {
	listeners []chan event.TypedGenericEvent[struct{}]
}

// Source is for one job's Sources. Call it before the manager starts.
func (s *Signal) Source() source.Source {
	listener := make(chan event.TypedGenericEvent[struct{}], 1)
	s.listeners = append(s.listeners, listener)
	return source.Channel(listener, enqueue[struct{}]())
}

// Notify never blocks. A listener whose channel is full has a run coming anyway.
func (s *Signal) Notify() {
	for _, listener := range s.listeners {
		select {
		case listener <- event.TypedGenericEvent[struct{}]{}:
		default:
		}
	}
}

// OnChange is a source for every change that an informer sees. It does not wait for the informer to sync.
func OnChange(informer cache.Informer) source.Source {
	return &source.Informer{Informer: informer, Handler: enqueue[client.Object]()}
}

func enqueue[T any]() handler.TypedEventHandler[T, reconcile.Request] {
	return handler.TypedEnqueueRequestsFromMapFunc(func(context.Context, T) []reconcile.Request { return []reconcile.Request{{}} })
}
