package job_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/job/jobtest"
)

func TestAFailureIsTriedAgainAndLoggedOnce(t *testing.T) {
	lines, done := make(chan string, 100), make(chan struct{})
	ctx := log.IntoContext(t.Context(), funcr.New(func(_, line string) { lines <- line }, funcr.Options{}))
	first, second := errors.New("first"), errors.New("second")
	outcomes := []error{first, first, first, second, nil, second}
	reconciler := reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		if len(outcomes) == 0 {
			log.FromContext(ctx).Info("finished")
			close(done)
			return reconcile.Result{}, nil
		}
		err := outcomes[0]
		if outcomes = outcomes[1:]; err != nil {
			return reconcile.Result{}, err
		}
		return reconcile.Result{RequeueAfter: time.Millisecond}, nil
	})
	jobtest.Run(ctx, t, func(mgr manager.Manager) error {
		return job.Add(mgr, job.Job{Name: "test", Reconciler: reconciler, Retry: time.Millisecond})
	})

	await(t, done)
	require.Len(t, lines, 4)
	for _, want := range []string{`"error"="first"`, `"error"="second"`, `"error"="second"`, "finished"} {
		require.Contains(t, <-lines, want)
	}
}

func TestAPauseThatComesWithAnErrorIsKept(t *testing.T) {
	var runs atomic.Int32
	reconciler := reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
		runs.Add(1)
		return reconcile.Result{RequeueAfter: time.Millisecond}, errors.New("down")
	})
	jobtest.Run(log.IntoContext(t.Context(), logr.Discard()), t, func(mgr manager.Manager) error {
		return job.Add(mgr, job.Job{Name: "test", Reconciler: reconciler, Retry: time.Hour})
	})
	require.Eventually(t, func() bool { return runs.Load() > 2 }, timeout, time.Millisecond)
}

func TestASignalDuringARunStartsAnotherInEachListener(t *testing.T) {
	var signal job.Signal
	started, proceed := make(chan struct{}, 100), make(chan struct{})
	reconciler := reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		started <- struct{}{}
		select {
		case <-proceed:
		case <-ctx.Done():
		}
		return reconcile.Result{RequeueAfter: time.Hour}, nil
	})
	jobtest.Run(t.Context(), t, func(mgr manager.Manager) error {
		return errors.Join(
			job.Add(mgr, job.Job{Name: "a", Reconciler: reconciler, Sources: []source.Source{signal.Source()}}),
			job.Add(mgr, job.Job{Name: "b", Reconciler: reconciler, Sources: []source.Source{signal.Source()}}),
		)
	})

	await(t, started)
	await(t, started)
	signal.Notify()
	close(proceed)
	await(t, started)
	await(t, started)
}

const timeout = 30 * time.Second

func await(t *testing.T, c <-chan struct{}) {
	t.Helper()
	select {
	case <-c:
	case <-time.After(timeout):
		require.FailNow(t, "the job did not run")
	}
}
