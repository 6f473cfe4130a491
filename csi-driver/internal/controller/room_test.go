package controller

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

var errAsked = errors.New("it asked the API")

type refusingAPI struct{ client.WithWatch }

func (refusingAPI) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return errAsked
}

func (refusingAPI) List(context.Context, client.ObjectList, ...client.ListOption) error {
	return errAsked
}

// A list of all volumes takes a second once there are thousands.
func TestOnlyTheCloneOfAReserveLooksAtOtherVolumes(t *testing.T) {
	service := &Service{API: refusingAPI{}}
	clone := &v1alpha1.Volume{Spec: v1alpha1.VolumeSpec{Origin: &v1alpha1.Origin{Kind: v1alpha1.KindVolume}}}
	admit := func(hasReserve bool) error {
		source := &v1alpha1.Volume{Spec: v1alpha1.VolumeSpec{Reserve: hasReserve}}
		return service.admit(t.Context(), &v1alpha1.StorageCluster{}, clone, source, 1<<30, func() error { return nil })
	}
	require.NoError(t, admit(false))
	require.ErrorIs(t, admit(true), errAsked)
}

func TestAThinVolumeInAFillingPoolLooksAtNoOtherVolumes(t *testing.T) {
	r := newRig(t)
	r.service.API = interceptor.NewClient(r.api, interceptor.Funcs{List: func(ctx context.Context, api client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
		if _, isVolumes := list.(*v1alpha1.VolumeList); isVolumes {
			return errAsked
		}
		return api.List(ctx, list, options...)
	}})
	r.cluster.Status.Usage = &v1alpha1.ClusterUsage{FullestPPM: 800_000}
	admit := func(kept int64) error {
		r.node.Status.Pool = &v1alpha1.PoolReport{StoredBytes: 80 * gib, AvailableBytes: 20 * gib, KeptBytes: kept}
		require.NoError(t, r.api.Update(t.Context(), r.node))
		return r.service.admit(t.Context(), r.cluster, apitest.Volume("thin", 2000, 1), nil, gib, func() error { return nil })
	}
	require.NoError(t, admit(0))
	csitest.Refused(t, admit(16*gib), codes.ResourceExhausted, "over 95%")
}
