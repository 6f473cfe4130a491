package controller

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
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
