package assess

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func TestANodeThatStoresNothingNeedsNoStorageAddress(t *testing.T) {
	o := serving("a")
	v1alpha1.SetCondition(&o.Reports["a"].Conditions, 0, v1alpha1.ConditionNetworkUsable, false, "NoAddress", "It has none.")
	require.Len(t, o.complaints("a", o.Reports["a"]), 1)
	o.Cluster.Spec.NodeOverrides = []v1alpha1.NodeOverride{{Name: "a"}}
	require.Empty(t, o.complaints("a", o.Reports["a"]))
}
