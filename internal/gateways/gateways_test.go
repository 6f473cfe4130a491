package gateways

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func TestChoose(t *testing.T) {
	nodes := []v1alpha1.ClusterNode{{Name: "a", Up: true}, {Name: "b", Up: true}, {Name: "c", Up: true}, {Name: "d", Up: true}, {Name: "down"}}
	firsts := map[string]int{}
	for id := range uint64(1000) {
		volume := v1alpha1.NewID(id)
		for _, own := range []string{"c", "down"} {
			gateways := Choose(nodes, volume, own)
			require.Len(t, gateways, 3)
			require.Equal(t, own, gateways[0])
			require.NotContains(t, gateways[1:], "down")
			require.NotContains(t, gateways[1:], own)
		}
		firsts[Choose(nodes, volume, "compute")[0]]++
	}
	require.Len(t, firsts, 4)
	for _, count := range firsts {
		require.InDelta(t, 250, count, 60)
	}
	require.Equal(t, []string{"d", "down"}, Choose(nodes[3:], "", "compute"))

	nodes[3].Leaving = true
	require.Equal(t, []string{"c", "down"}, Choose(nodes[2:], "", "d"))
	require.Equal(t, []string{"d", "down"}, Choose(nodes[3:], "", "compute"))
}
