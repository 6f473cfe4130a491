package controller

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
)

// withoutMaps is a cache that no ShardMap has reached.
type withoutMaps struct{ client.Client }

func (c withoutMaps) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if _, hidden := list.(*v1alpha1.ShardMapList); hidden {
		return nil
	}
	return c.Client.List(ctx, list, options...)
}

func (s *suite) testLaggingMap(t *testing.T) {
	recorder := events.NewFakeRecorder(10)
	r := &clusterReconciler{Client: withoutMaps{s.Client}, live: s.Client, events: recorder, install: testInstall}
	_, err := r.Reconcile(t.Context(), reconcile.Request{})
	require.NoError(t, err)
	require.Empty(t, recorder.Events)
}
