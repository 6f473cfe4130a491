package assess

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
)

func TestACordonAloneChangesNothing(t *testing.T) {
	for _, minCopies := range []int32{2, 3} {
		o := withGatewayReports(formed(t, "d"))
		o.Cluster.Spec.MinCopies = &minCopies
		o.pass()
		plan := o.Map.Spec.Plan.Version
		o.Undrained = []string{"a", "b"}
		for _, node := range o.Undrained {
			require.Equal(t, Guard{Node: node, Stands: true}, o.drainPass(node))
		}
		require.Equal(t, plan, o.Map.Spec.Plan.Version)
	}
}

// Release 0.1.0 let a drain pass at the cordon.
func TestACordonFromBeforeAnUpgradeMakesNoHandOver(t *testing.T) {
	o := withGatewayReports(formed(t))
	o.node("a").Spec.Unschedulable, o.Undrained = true, []string{"a"}
	o.PlaceGuards(sets.New("a"))
	require.Equal(t, Guard{Node: "a", Stands: true, Passed: true}, o.Guards[0])
}

func TestTwoCordonedNodesDoNotShareOneSpare(t *testing.T) {
	for name, c := range map[string]struct {
		undrained     []string
		before, first string
		second        string
	}{
		"both are drained at once": {first: "a", second: "b"},
		"one after the other":      {before: "b", first: "b", second: "a"},
		"one is only cordoned":     {undrained: []string{"a"}, first: "b", second: "a"},
	} {
		t.Run(name, func(t *testing.T) {
			o := withGatewayReports(formed(t, "d"))
			o.Cluster.Spec.MinCopies, o.Undrained = new(int32(3)), c.undrained
			if c.before != "" {
				o.drainPass(c.before)
			}
			o.node(c.first).Spec.Unschedulable = true
			for range 3 {
				require.False(t, o.drainPass(c.second).Passed)
				o.meetPlan()
			}
			require.False(t, o.Map.Spec.IsHome(storeOf(c.first)))
			require.True(t, o.drainPass(c.first).HandsOver)
			require.Contains(t, o.drainPass(c.second).Waits, `node "`+c.first+`" to be uncordoned`)

			o.node(c.first).Spec.Unschedulable, o.Undrained = false, nil
			o.drainPass(c.second)
			o.meetPlan()
			require.True(t, o.drainPass(c.second).HandsOver)
		})
	}
}
