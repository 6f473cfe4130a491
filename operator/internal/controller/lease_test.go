package controller

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/leader"
)

type outage struct {
	http.RoundTripper
	isOn *atomic.Bool
}

func (o outage) RoundTrip(request *http.Request) (*http.Response, error) {
	if o.isOn.Load() {
		return nil, errors.New("the API server is down")
	}
	return o.RoundTripper.RoundTrip(request)
}

func (s *suite) testLostLease(t *testing.T) {
	var isDown atomic.Bool
	config := rest.CopyConfig(s.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return outage{next, &isDown} })
	port, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, port.Close())
	// The lease outlasts the test, so only its own holder can get it again.
	options := manager.Options{
		LeaderElection: true, LeaderElectionID: LeaseName, LeaderElectionNamespace: apitest.Namespace, HealthProbeBindAddress: port.Addr().String(),
		LeaseDuration: new(time.Hour), RenewDeadline: new(2 * time.Second), RetryPeriod: new(200 * time.Millisecond),
	}
	options.Metrics.BindAddress = "0"

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var made atomic.Int64
	ended := make(chan error, 1)
	go func() {
		ended <- leader.Run(ctx, config, options, func(options manager.Options) (manager.Manager, error) {
			mgr, err := NewManager(ctx, config, options, testInstall)
			if err == nil {
				made.Add(1)
			}
			return mgr, err
		})
	}()
	awaitWork := func(name string) {
		volume := apitest.Volume(name, 4096, 3)
		volume.Spec.Cluster = "none"
		require.NoError(t, s.Create(ctx, volume))
		s.Await(t, volume, func(c *assert.CollectT) {
			apitest.HasCondition(c, volume.Status.Conditions, v1alpha1.ConditionReady, "NoCluster")
		})
		require.NoError(t, s.Delete(ctx, volume))
	}
	awaitWork("before")

	before := made.Load()
	isDown.Store(true)
	apitest.Eventually(t, func(c *assert.CollectT) {
		require.Greater(c, made.Load(), before)
		answer, err := http.Get("http://" + port.Addr().String() + "/healthz")
		require.NoError(c, err)
		require.NoError(c, answer.Body.Close())
		require.Equal(c, http.StatusOK, answer.StatusCode)
	})
	isDown.Store(false)
	awaitWork("after")

	stop()
	require.NoError(t, <-ended)
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: LeaseName}}
	require.NoError(t, s.Get(t.Context(), client.ObjectKeyFromObject(lease), lease))
	require.Empty(t, *lease.Spec.HolderIdentity)
}
