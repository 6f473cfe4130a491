package status

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/controller/catalog"
)

func TestAMissingAddressIsNotTakenForACutSubnet(t *testing.T) {
	o := facts{Observation: &catalog.Observation{Engine: &enginepb.Status{Peers: []*enginepb.PeerStatus{{LaneError: "No link."}}}}}
	for reason, problems := range map[string][]string{"SubnetCut": nil, "NoAddress": {"It has none."}} {
		var status v1alpha1.StorageNodeStatus
		o.network.Problems = problems
		o.reportHardware(&status)
		require.Equal(t, reason, status.Conditions[0].Reason)
	}
}
