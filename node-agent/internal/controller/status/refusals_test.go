package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/controller/catalog"
)

func TestAVolumeIsRefusedUntilThePoolHasRoom(t *testing.T) {
	volume, r := &enginepb.VolumeStatus{Id: 300, RefusedWrites: 7}, &refusals{}
	seen := &catalog.Observation{Time: time.Unix(1000, 0), Cluster: &v1alpha1.StorageCluster{}, Engine: &enginepb.Status{State: enginepb.State_STATE_SERVING, Volumes: []*enginepb.VolumeStatus{volume}}}
	listed := func(after time.Duration, full bool) bool {
		seen.Time = seen.Time.Add(after)
		return len(r.note(seen, full)) == 1
	}
	require.False(t, listed(0, false), "those were before the agent's start")
	require.False(t, listed(time.Second, true), "another volume has filled the pool")
	volume.RefusedWrites++
	require.True(t, listed(time.Second, false))
	require.True(t, listed(time.Hour, true))
	require.False(t, listed(time.Second, false))
	require.False(t, listed(time.Second, true))
}
