package controller

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

func (r *rig) grow(size int64) {
	volume := r.volume("a")
	volume.Spec.SizeBytes = size
	require.NoError(r, r.api.Update(r.Context(), volume))
}

// settle repeats a call until it succeeds, and carries out its orders in between.
func (r *rig) settle(call func() error) {
	for range 10 {
		err := call()
		if err == nil {
			return
		}
		r.waits(err)
		for _, object := range r.cuts() {
			if object.AsVolume().Spec.DeleteData {
				require.NoError(r, r.api.Delete(r.Context(), object))
			} else {
				r.report(object, "Stored")
			}
		}
	}
	r.Fatal("the call does not succeed")
}

func TestACutHasTheSizeOfASourceThatGrewBeforeIt(t *testing.T) {
	eachCut(t, func(r *rig, call func() error) {
		r.waits(call())
		r.grow(2 * gib)
		r.settle(call)
		made := r.cuts()
		require.EqualValues(r, 2*gib, made[0].AsVolume().Spec.SizeBytes)

		r.grow(3 * gib)
		require.NoError(r, call())
		require.Equal(r, made, r.cuts(), "what was handed out stays")
	})
}

func TestAnInterruptedGroupHasTheSizeOfASourceThatGrew(t *testing.T) {
	r := newRig(t)
	r.service.API = interceptor.NewClient(r.api, interceptor.Funcs{Create: func(ctx context.Context, api client.WithWatch, object client.Object, options ...client.CreateOption) error {
		if strings.HasSuffix(object.GetName(), "-1") {
			return context.DeadlineExceeded
		}
		return api.Create(ctx, object, options...)
	}})
	r.waits(r.group())
	require.Len(t, r.cuts(), 1)

	r.service = &Service{API: r.api}
	r.grow(2 * gib)
	r.settle(r.group)
	require.Len(t, r.cuts(), 2)
	require.EqualValues(t, 2*gib, r.cuts()[0].AsVolume().Spec.SizeBytes)
}
