package node

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"

	"orlop.io/orlop/csi-driver/internal/csitest"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/nvme"
	"orlop.io/orlop/internal/hostkey"
)

// targetRecorder notes what the kernel is asked to connect to.
type targetRecorder struct {
	Initiator
	targets chan nvme.Target
}

func (r targetRecorder) Connect(target nvme.Target) error {
	r.targets <- target
	return r.Initiator.Connect(target)
}

func (r *rig) testSecretNQN() {
	state := r.volume.Status.Attachments[0]
	r.change(func() {
		spec := &r.volume.Spec
		spec.AttachEpoch++
		attachment := &spec.Attachments[0]
		attachment.Epoch, attachment.HostAddresses = spec.AttachEpoch, []string{"10.0.0.1"}
		attachment.NQN = nqn.Subsystem(r.volume.Name, string(spec.ID), spec.AttachEpoch)
	})
	state.Epoch = r.volume.Spec.AttachEpoch
	r.volume.Status.Attachments[0] = state
	require.NoError(r, r.cluster.Status().Update(r.Context(), r.volume))
	recorder := targetRecorder{r.service.Initiator, make(chan nvme.Target, 16)}
	r.service.Initiator = recorder

	require.ErrorContains(r, r.stage(csitest.Mount("")), "no ticket")
	_, err := r.service.NodeStageVolume(r.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: r.volume.Name, StagingTargetPath: r.staging, VolumeCapability: csitest.Mount(""), PublishContext: map[string]string{"ticket": "616263"},
	})
	require.NoError(r, err)
	require.Len(r, recorder.targets, 3)
	for range 3 {
		target := <-recorder.targets
		require.Equal(r, hostkey.SecretHostNQN([]byte("abc")), target.Host)
		require.Empty(r, target.Key)
	}
}

func TestOnlyAddressesThatCanReachAnotherNodeAreReported(t *testing.T) {
	var addresses []net.Addr
	for _, text := range []string{"127.0.0.1/8", "10.1.0.7/24", "169.254.20.10/32", "::1/128", "fe80::7/64", "fd00::7/64"} {
		ip, network, err := net.ParseCIDR(text)
		require.NoError(t, err)
		addresses = append(addresses, &net.IPNet{IP: ip, Mask: network.Mask})
	}
	require.Equal(t, []netip.Addr{netip.MustParseAddr("10.1.0.7"), netip.MustParseAddr("fd00::7")}, unicast(addresses))

	own, err := InterfaceAddresses()
	require.NoError(t, err)
	require.False(t, slices.ContainsFunc(own, netip.Addr.IsLoopback))
}
