package status

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func TestResyncFiguresAreNotUrgent(t *testing.T) {
	report := func(m v1alpha1.MapReport) *v1alpha1.StorageNodeStatus {
		return &v1alpha1.StorageNodeStatus{Maps: []v1alpha1.MapReport{m}}
	}
	old := report(v1alpha1.MapReport{Version: 1})
	require.False(t, urgent(old, report(v1alpha1.MapReport{Version: 1, Resyncing: 1, FetchedBytes: 2, Shedding: 3})))
	require.True(t, urgent(old, report(v1alpha1.MapReport{Version: 2})))
}
