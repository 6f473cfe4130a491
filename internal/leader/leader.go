// Package leader runs a manager under a lease, and outlives the loss of that lease.
//
// A manager ends when it cannot renew its lease. A program that then exits sits in kubelet's back-off for up to five
// minutes. The usual cure is a long lease, such as OpenShift's 137 s. But a dead node's pods cannot fail over until the
// leases of the operator and the attacher that ran there have run out. So the lease stays short, and a new manager stands
// for it again.
package leader

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

const (
	leaseDuration = 30 * time.Second
	renewDeadline = 20 * time.Second
	retryPeriod   = 4 * time.Second

	// controller-runtime has only this text for that error.
	lostLease = "leader election lost"
	// The last manager's servers close their ports a moment after it has returned.
	restartPause = 200 * time.Millisecond
)

// Run runs one manager after another, until ctx ends or one fails for another cause than its lease. At the end it gives
// the lease up. The options name the lease and its namespace.
func Run(ctx context.Context, config *rest.Config, options manager.Options, newManager func(manager.Options) (manager.Manager, error)) error {
	if options.LeaseDuration == nil {
		options.LeaseDuration, options.RenewDeadline, options.RetryPeriod = new(leaseDuration), new(renewDeadline), new(retryPeriod)
	}
	options.LeaderElectionReleaseOnCancel, options.Controller.SkipNameValidation = true, new(true)
	options.MapperProvider = sharedMapper()
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	// All managers have one identity, so that none waits for the lease of the one before it to run out.
	holder := resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())}
	run := func() (err error) {
		if options.LeaderElection {
			options.LeaderElectionResourceLockInterface, err = resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock,
				options.LeaderElectionNamespace, options.LeaderElectionID, holder, config, *options.RenewDeadline)
			if err != nil {
				return err
			}
		}
		mgr, err := newManager(options)
		if err != nil {
			return err
		}
		return mgr.Start(ctx)
	}
	for hasLed := false; ; hasLed = true {
		err := run()
		if err == nil || !strings.Contains(err.Error(), lostLease) && (!hasLed || !errors.Is(err, syscall.EADDRINUSE)) {
			return err
		}
		log.FromContext(ctx).Info("Standing for the lease again", "cause", err.Error())
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(restartPause):
		}
	}
}

// sharedMapper keeps what the first manager discovered, so that later ones can start while the API server is down.
func sharedMapper() func(*rest.Config, *http.Client) (meta.RESTMapper, error) {
	var once sync.Once
	var mapper meta.RESTMapper
	var err error
	return func(config *rest.Config, client *http.Client) (meta.RESTMapper, error) {
		once.Do(func() { mapper, err = apiutil.NewDynamicRESTMapper(config, client) })
		return mapper, err
	}
}
