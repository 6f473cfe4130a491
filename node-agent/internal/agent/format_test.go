package agent

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/enginetest"
)

func TestOldDrivesAreOpenedOnlyOnAnOrder(t *testing.T) {
	s := newSuite(t)
	require.NoError(t, enginetest.WriteLabel(blockdev.File(s.cfg.HostRoot, "/d/a.img", blockdev.MinBytes).LocalPath, &enginepb.DriveLabel{
		FormatVersion: 1, Cluster: clusterID, Node: "n", Store: enginetest.Store, Role: enginepb.Role_ROLE_CAPACITY,
	}))
	s.cluster.Spec.Drives.Capacity = files("/d/a.img")
	s.createCluster(t, clusterKey)
	s.engine = enginetest.New(s.cfg.EngineSocket)
	s.engine.Start(t)
	t.Cleanup(s.engine.Stop)
	s.startAgent(t, s.As(t, "agent"))

	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonAwaitsOrder, `kubectl patch storagecluster main --type merge -p '{"spec":{"driveFormat":2}}'`)
	require.Empty(t, s.opens())

	// The operator's record of the order, which holds also when the field has gone from the spec.
	s.cluster.Status.DriveFormat = 2
	require.NoError(t, s.Status().Update(t.Context(), s.cluster))
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonServing)
}
