package drives

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
)

// oneSecret is an API with the cluster's Secret.
type oneSecret struct {
	client.Reader
	key string
}

func (o *oneSecret) Get(_ context.Context, _ client.ObjectKey, secret client.Object, _ ...client.GetOption) error {
	secret.(*corev1.Secret).Data = map[string][]byte{v1alpha1.SecretIDField: []byte("ours"), v1alpha1.SecretKeyField: []byte(o.key)}
	return nil
}

func TestOnlyAnAdoptionBringsANewKey(t *testing.T) {
	const right, other = "the key of the cluster", "the key of the cluster\n"
	for name, c := range map[string]struct {
		uid, adopter, want string
		upgraded           bool
		former             []string
		differs            bool
	}{
		"a Secret made by hand":   {uid: "first", want: right, differs: true},
		"an upgrade":              {uid: "first", upgraded: true, want: right, differs: true},
		"no StorageCluster known": {want: right},
		"an adoption":             {uid: "first", adopter: "first", want: other, former: []string{right}},
		"a missed adoption":       {uid: "second", want: other, former: []string{right}},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, api := config.Config{StateDir: t.TempDir()}, &oneSecret{key: right}
			plan := &claim.Plan{Target: claim.Target{ClusterID: "ours", ClusterUID: "first"}}
			if c.upgraded {
				plan.Target.ClusterUID = ""
			}
			restart := func() *storeState {
				state, err := loadStoreState(cfg, api)
				require.NoError(t, err)
				require.NoError(t, state.remember(t.Context(), plan, "store"))
				return state
			}
			restart()

			api.key, plan.Target.ClusterUID, plan.Target.Adopter = other, c.uid, c.adopter
			state := restart()
			require.Equal(t, c.want, state.saved().Key)
			require.Equal(t, c.former, state.saved().FormerKeys)
			require.Equal(t, c.want == other, state.engineHasOldKey())
			require.Equal(t, c.differs, state.secretDiffers)
			key, err := state.keyForOpen(t.Context(), &plan.Target)
			require.NoError(t, err)
			require.Equal(t, c.want, key)

			api.key = c.want
			require.NoError(t, state.remember(t.Context(), plan, "store"))
			require.False(t, state.secretDiffers)

			api.key, plan.Target.Adopter, plan.Target.ClusterUID = "a key that comes later", "", state.saved().ClusterUID
			state.keyCheckedAt = state.keyCheckedAt.Add(-keyCheckInterval)
			require.NoError(t, state.remember(t.Context(), plan, "store"))
			require.True(t, state.secretDiffers)
		})
	}
}
