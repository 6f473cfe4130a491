// Package job runs each of the agent's jobs as a controller-runtime controller.
//
// A job looks after one thing on this node, such as its store, so its queue has a single key. Any
// number of events while it runs cause one more run, and runs never overlap, so a reconciler needs
// no lock for its own fields. A job starts at once and never waits for a cache to sync, because the
// store must open while the Kubernetes API is down (P5).
package job

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	ctrlconfig "sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// Job describes one controller.
type Job struct {
	// Name is shown in the log.
	Name string
	// Reconciler gets an empty request. Unlike elsewhere in controller-runtime, a RequeueAfter that
	// it returns with an error is honoured.
	Reconciler reconcile.Reconciler
	// Sources cause a run before the time that the reconciler asked for. They must not be of the
	// kind that source.Kind makes: that one waits for its cache, and ends the manager on a timeout.
	Sources []source.Source
	// Retry is the pause after an error that comes with no RequeueAfter. It does not grow, so that
	// a node recovers as quickly from a long outage as from a short one. The default is a second.
	Retry time.Duration
}

// NewManager makes a manager for jobs, without a call to the API server.
//
// A manager starts nothing until its own cache has synced. So that cache must stay empty: use
// kube.Cache, and not the manager's GetCache or GetClient.
func NewManager(ctx context.Context, restConfig *rest.Config) (manager.Manager, error) {
	return manager.New(restConfig, manager.Options{
		// At level 0, the manager's stop would take several lines of the log.
		Logger: log.FromContext(ctx).V(1),
		// The jobs themselves log at level 0.
		Controller: ctrlconfig.Controller{Logger: log.FromContext(ctx)},
		// The agent serves its metrics itself, behind a token.
		Metrics: metricsserver.Options{BindAddress: "0"},
		// No limit, because devices may be given back only once every job has ended.
		GracefulShutdownTimeout: new(time.Duration(-1)),
	})
}

// Add has the manager run a job: once at the start, and then whenever it is due.
func Add(mgr manager.Manager, job Job) error {
	c, err := controller.NewUnmanaged(job.Name, controller.Options{
		Reconciler: &errorLogger{job: job, logger: mgr.GetControllerOptions().Logger},
		// The default would build a logger for every run, which shows in an idle node's CPU. errorLogger has the job's.
		LogConstructor: func(*reconcile.Request) logr.Logger { return logr.Discard() },
		NewQueue:       newQueue,
		// A panic may leave a reconciler's fields half updated, so the process must restart.
		RecoverPanic: new(false),
		// Unique names matter only to controller-runtime's metrics, which are not served.
		SkipNameValidation: new(true),
	})
	if err != nil {
		return err
	}
	for _, from := range slices.Concat(job.Sources, []source.Source{source.Func(runOnce)}) {
		if err = c.Watch(from); err != nil {
			return err
		}
	}
	return mgr.Add(c)
}

// newQueue gives the queue no name, because one with a name wakes twice a second to update its metrics.
func newQueue(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
	return priorityqueue.New("", func(o *priorityqueue.Opts[reconcile.Request]) { o.RateLimiter = limiter })
}

func runOnce(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	queue.Add(reconcile.Request{})
	return nil
}

// errorLogger logs an error once for as long as it stays the same. A controller would log every
// try, and a failure such as a dead engine can last for days at ten tries a second.
type errorLogger struct {
	job    Job
	logger logr.Logger
	last   string
}

func (l *errorLogger) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	result, err := l.job.Reconciler.Reconcile(log.IntoContext(ctx, l.logger), request)
	if err == nil {
		l.last = ""
		return result, nil
	}
	if err.Error() != l.last && ctx.Err() == nil {
		l.logger.Error(err, "A step failed, and will be tried again", "loop", l.job.Name)
	}
	l.last = err.Error()
	if result.IsZero() {
		result.RequeueAfter = cmp.Or(l.job.Retry, time.Second)
	}
	return result, nil
}
