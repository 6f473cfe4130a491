package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/convert"
	"orlop.io/orlop/node-agent/internal/enginetest"
)

func TestOnlyACurrentStoreAdopts(t *testing.T) {
	status := &enginepb.Status{Store: enginetest.Store, Maps: []*enginepb.MapStatus{{Id: 3, Version: 7}}}
	current := func(version int64, active uint64) bool {
		return isCurrent(status, []v1alpha1.ShardMap{{Spec: v1alpha1.ShardMapSpec{ReplicationFactor: 3, Version: version, Active: convert.APIIDs([]uint64{active})}}})
	}
	require.True(t, current(7, enginetest.Store))
	require.False(t, current(8, enginetest.Store))
	require.False(t, current(7, enginetest.OtherStore))
	require.False(t, isCurrent(status, nil))
}
