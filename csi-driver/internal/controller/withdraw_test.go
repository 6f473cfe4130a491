package controller

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

func TestABrokenSourceIsRefused(t *testing.T) {
	eachCut(t, func(r *rig, call func() error) {
		r.report(r.volume("a"), "Pending")
		r.waits(call())
		for _, reason := range []string{"StoreGone", "OtherCluster", v1alpha1.ReasonOlderThanData, v1alpha1.ReasonRefused} {
			r.report(r.volume("a"), reason)
			csitest.Refused(r.T, call(), codes.FailedPrecondition, "The cause.")
		}
		require.Empty(r, r.cuts())
	})
}

func TestACutOnALostStoreIsRefused(t *testing.T) {
	for name, reasons := range map[string][]string{"pending": {"StoreGone"}, "taken": {"Stored", "StoreGone"}} {
		t.Run(name, func(t *testing.T) {
			eachCut(t, func(r *rig, call func() error) {
				r.waits(call())
				for _, object := range r.cuts() {
					for _, reason := range reasons {
						r.report(object, reason)
					}
				}
				csitest.Refused(r.T, call(), codes.FailedPrecondition, "The cause.")
				for _, object := range r.cuts() {
					require.Equal(r, name == "pending", object.AsVolume().Spec.DeleteData, "one that was taken may have been handed out")
				}
			})
		})
	}
}
