package node

import (
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/csi-driver/internal/csitest"
	"orlop.io/orlop/internal/hostkey"
)

func (r *rig) testKeys() {
	ctx, first, second := r.Context(), []byte("the first host key"), []byte("the second host key")
	keys := func() (all []string) {
		for _, controller := range r.kernel.Controllers() {
			all = append(all, controller.Key)
		}
		return all
	}
	stage := func() error {
		_, err := r.service.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
			VolumeId: r.volume.Name, StagingTargetPath: r.staging, VolumeCapability: csitest.Mount(""), PublishContext: map[string]string{"ticket": "616263"},
		})
		return err
	}
	require.ErrorContains(r, r.stage(csitest.Mount("")), "no ticket")
	require.ErrorContains(r, stage(), `"orlop-host-key" not found`)
	require.Empty(r, keys())

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: csitest.Namespace, Name: hostkey.SecretName}, Data: map[string][]byte{"key": first}}
	require.NoError(r, r.cluster.Create(ctx, secret))
	require.NoError(r, stage())
	old, next := hostkey.Key(first, []byte("abc")), hostkey.Key(second, []byte("abc"))
	require.Equal(r, []string{old, old, old}, keys())

	require.NoError(r, r.cluster.Change(ctx, secret, func() { secret.Data["key"] = second }))
	seen := r.service.rekey(ctx, first)
	require.Equal(r, []string{old, next, next}, keys(), "the path that serves waits a round")
	r.service.rekey(ctx, seen)
	require.Equal(r, []string{next, next, next}, keys())

	require.NoError(r, r.unstage())
	left, err := os.ReadDir(r.service.TicketDir)
	require.NoError(r, err)
	require.Empty(r, left)
}
