package hardware

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"orlop.io/orlop/node-agent/internal/config"
)

func TestAnAddressIsKeptUntilAnotherComes(t *testing.T) {
	var w Network
	for _, step := range [][2]string{
		{"", ""}, {"10.1.0.9/32 10.1.0.5/24 10.2.0.5/24", "10.1.0.5"}, {"10.1.0.4/24 10.1.0.5/24", "10.1.0.5"}, {"10.2.0.5/24", "10.1.0.5"}, {"10.1.0.4/24", "10.1.0.4"},
	} {
		var local []localAddress
		for prefix := range strings.FieldsSeq(step[0]) {
			local = append(local, localAddress{Prefix: netip.MustParsePrefix(prefix)})
		}
		before := w.Storage
		w = Network{}
		w.inSubnets("n", []string{"10.1.0.0/24"}, local, before)
		require.Equal(t, step[1], w.StorageAddresses()[0].Address)
		require.Len(t, append(w.Present, w.Problems...), 1)
	}
}

func TestAMovedAddressStaysInItsFamily(t *testing.T) {
	node := &corev1.Node{}
	node.Name, node.Status.Addresses = "n", []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	a := &AddressReconciler{cfg: config.Config{Node: "n"}, api: fake.NewClientBuilder().WithObjects(node).Build()}
	address, err := a.movedAddress(t.Context(), "192.0.2.1")
	require.NoError(t, err)
	require.Equal(t, "127.0.0.1", address)

	address, err = a.movedAddress(t.Context(), "2001:db8::1")
	require.ErrorContains(t, err, "no longer has the address 2001:db8::1")
	require.Equal(t, "2001:db8::1", address)
}
