package drives

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/kube"
	"orlop.io/orlop/node-agent/internal/statedir"
)

func TestASupersededStoreIsNotOpenedWithoutTheAPI(t *testing.T) {
	cfg := config.Config{Node: "n", StateDir: t.TempDir()}
	require.NoError(t, statedir.LastOpen{ClusterID: "first", Key: "key", Store: "store"}.Save(cfg.StateDir))
	restart := func() (*StoreReconciler, *claim.Target) {
		r := NewStoreReconciler(t.Context(), cfg, kube.API{Cache: &kube.Cache{}}, engineclient.New(""), nil, nil)
		r.started = time.Time{}
		target, err := r.target(t.Context())
		require.NoError(t, err)
		return r, target
	}

	r, target := restart()
	require.Equal(t, &claim.Target{ClusterID: "first", Node: "n", Formed: true, Store: "store"}, target)
	require.NoError(t, r.state.noteCluster("later"))
	r, target = restart()
	require.Nil(t, target)
	require.Equal(t, "key", r.ClusterKey(), "the key is kept")
}
