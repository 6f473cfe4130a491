package queries

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/query"
)

// listenerReconciler keeps one HTTPS server running, at an address that may change.
type listenerReconciler struct {
	address func() string
	port    int32
	handler http.Handler
	guard   *serving.Guard

	// Nil while no server runs.
	running *runningServer
	onEnded job.Signal
}

type runningServer struct {
	address string
	stop    context.CancelFunc
	// Gets the error with which the server has ended.
	ended chan error
}

func (r *listenerReconciler) setupWithManager(mgr manager.Manager, name string, sources []source.Source) error {
	return job.Add(mgr, job.Job{Name: name, Reconciler: r, Sources: append(sources, r.onEnded.Source())})
}

func (r *listenerReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	address := r.address()
	if old := r.running; old != nil {
		if old.address == address && len(old.ended) == 0 {
			return reconcile.Result{}, nil
		}
		old.stop()
		r.running = nil
		if err := <-old.ended; !errors.Is(err, http.ErrServerClosed) {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{}, r.start(ctx, address)
}

// start leaves a server running until ctx ends. A job's context lasts until the manager stops.
func (r *listenerReconciler) start(ctx context.Context, address string) error {
	server := query.NewServer(net.JoinHostPort(address, strconv.Itoa(int(r.port))), r.handler, r.guard)
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", server.Addr)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = server.Close() })
	ended := make(chan error, 1)
	r.running = &runningServer{address: address, stop: stop, ended: ended}
	go func() {
		err := server.ServeTLS(socket, "", "")
		_ = socket.Close() // ServeTLS leaves it open if it fails before it serves.
		ended <- err
		r.onEnded.Notify()
	}()
	return nil
}
