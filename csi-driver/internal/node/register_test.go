package node

import (
	"errors"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"orlop.io/orlop/api/apitest"
)

func TestRegistration(t *testing.T) {
	t.Chdir(t.TempDir())
	dial := func(socket string) *grpc.ClientConn {
		connection, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, connection.Close()) })
		return connection
	}
	const earlierBoot, otherDriver = "kubelet/plugins_registry/csi.orlop.io-earlier.sock", "kubelet/plugins_registry/other-reg.sock"
	require.NoError(t, os.MkdirAll("kubelet/plugins_registry", 0o700))
	require.NoError(t, errors.Join(touch(earlierBoot), touch(otherDriver)))
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	require.NoError(t, err)
	socket := "kubelet/plugins_registry/csi.orlop.io-" + string(boot[:8]) + ".sock"
	ended := make(chan error, 1)
	go func() { ended <- Serve(t.Context(), "kubelet", &Service{Name: "n1"}) }()

	registrar := registration.NewRegistrationClient(dial(socket))
	var info *registration.PluginInfo
	apitest.Eventually(t, func(c *assert.CollectT) {
		var err error
		info, err = registrar.GetInfo(t.Context(), &registration.InfoRequest{})
		assert.NoError(c, err)
	})
	require.NoFileExists(t, earlierBoot)
	require.FileExists(t, otherDriver)
	require.Equal(t, "csi.orlop.io", info.GetName())
	node, err := csi.NewNodeClient(dial(info.GetEndpoint())).NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	require.NoError(t, err)
	require.Equal(t, "n1", node.GetNodeId())

	// The plugin may stop before it has answered.
	_, _ = registrar.NotifyRegistrationStatus(t.Context(), &registration.RegistrationStatus{Error: "no CSINode"})
	require.ErrorContains(t, <-ended, "kubelet refused the plugin: no CSINode")
	require.NoFileExists(t, socket)
}
