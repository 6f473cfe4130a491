package agent

import (
	"path/filepath"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/enginetest"
)

func TestOldDrivesAreOpenedOnlyOnAnOrder(t *testing.T) {
	log.SetLogger(logr.Discard())
	dir := t.TempDir()
	s := &suite{
		Server: apitest.Start(t),
		cfg: config.Config{
			Cluster: "main", Namespace: apitest.Namespace, Node: "n", Endpoint: v1alpha1.Endpoint{Address: "::1", NVMePort: 4000, PeerPort: 4001},
			EngineSocket: filepath.Join(dir, "e.sock"), StateDir: filepath.Join(dir, "state"), HostRoot: filepath.Join(dir, "host"),
		},
		cluster: &v1alpha1.StorageCluster{ObjectMeta: metav1.ObjectMeta{Name: "main"}},
		node:    &v1alpha1.StorageNode{ObjectMeta: metav1.ObjectMeta{Name: "n"}},
	}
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
