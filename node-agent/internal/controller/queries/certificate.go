package queries

import (
	"context"
	"reflect"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/internal/serving"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
	"orlop.io/orlop/node-agent/internal/statedir"
)

const (
	// The Secrets are polled, because a watch would need the right to list them.
	certificateInterval = 30 * time.Second
	certificateRetry    = 5 * time.Second
)

// certificateReconciler keeps the server's certificate and the metrics token current. It also saves
// them, so that an agent which starts without the API serves metrics.
type certificateReconciler struct {
	cfg   config.Config
	api   client.Reader
	guard *serving.Guard
	held  serving.Credentials
}

func newCertificateReconciler(cfg config.Config, api client.Reader, guard *serving.Guard) *certificateReconciler {
	r := &certificateReconciler{cfg: cfg, api: api, guard: guard}
	// If the saved ones are unusable, the first read replaces them.
	if statedir.Load(cfg.StateDir, statedir.ServingFile, &r.held) == nil {
		_ = guard.Use(r.held)
	}
	return r
}

func (r *certificateReconciler) setupWithManager(mgr manager.Manager) error {
	return job.Add(mgr, job.Job{Name: "certificate", Reconciler: r, Retry: certificateRetry})
}

func (r *certificateReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	next, err := serving.ReadCredentials(ctx, r.api, r.cfg.Namespace)
	if err == nil && !reflect.DeepEqual(next, r.held) {
		if err = r.guard.Use(next); err == nil {
			err = statedir.Save(r.cfg.StateDir, statedir.ServingFile, next)
		}
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	r.held = next
	return reconcile.Result{RequeueAfter: certificateInterval}, nil
}
