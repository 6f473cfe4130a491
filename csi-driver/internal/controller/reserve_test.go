package controller

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

func TestARefusalForAReserveIsFinal(t *testing.T) {
	r := newRig(t)
	source := r.volume("a")
	source.Spec.Reserve = true
	require.NoError(t, r.api.Update(t.Context(), source))
	r.node.Status.Pool = &v1alpha1.PoolReport{AvailableBytes: gib / 2, StoredBytes: gib, ReservedBytes: gib}
	require.NoError(t, r.api.Update(t.Context(), r.node))

	const cause = "its reserve needs that much room again"
	csitest.Refused(t, r.snapshot(), codes.FailedPrecondition, cause)
	csitest.Refused(t, r.group(), codes.FailedPrecondition, cause)
	csitest.Refused(t, r.clone(), codes.ResourceExhausted, cause)
}
