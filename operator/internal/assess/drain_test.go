package assess

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"orlop.io/orlop/api/v1alpha1"
)

func TestWhichDrainsWait(t *testing.T) {
	for name, c := range map[string]struct {
		change                           func(*Observed)
		cordoned, before, stands, passed string
		waits                            string
	}{
		"no cordon":            {stands: "abc"},
		"one":                  {cordoned: "b", stands: "ac", passed: "b"},
		"two at once":          {cordoned: "ab", stands: "bc", passed: "a", waits: `It waits for node "a" to be uncordoned.`},
		"one after another":    {cordoned: "ab", before: "b", stands: "ac", passed: "b", waits: `node "b" to be uncordoned`},
		"the first is back":    {cordoned: "a", before: "b", stands: "bc", passed: "a"},
		"two with minCopies 1": {cordoned: "abc", change: func(o *Observed) { o.Map.Spec.Plan.MinCopies = 1 }, stands: "c", passed: "ab", waits: "last usable copy"},
		"every copy is needed": {cordoned: "a", change: func(o *Observed) { o.Map.Spec.Plan.MinCopies = 3 }, stands: "bc", passed: "a"},
		"every copy is needed, and two are cordoned": {cordoned: "ab", change: func(o *Observed) { o.Map.Spec.Plan.MinCopies = 3 }, stands: "bc", passed: "a", waits: `node "a" to be uncordoned`},
		"the evicted one":       {cordoned: "c", change: func(o *Observed) { evict(o.Map, "c") }, stands: "ab", passed: "c"},
		"another died":          {cordoned: "a", change: func(o *Observed) { o.says("c", v1alpha1.ReasonEngineDown) }, stands: "abc", waits: `node "c" to come back`},
		"another died later on": {cordoned: "a", before: "a", change: func(o *Observed) { evict(o.Map, "c") }, stands: "abc", passed: "a", waits: `node "c" to come back`},
		"another resyncs": {cordoned: "a", stands: "abc", waits: `fewer than 2 copies in sync. It waits for node "c" to resync.`, change: func(o *Observed) {
			evict(o.Map, "c")
			o.Map.Spec.Active = append(o.Map.Spec.Active, storeOf("c"))
		}},
	} {
		o, before := formed(t), sets.New[string]()
		for _, node := range c.cordoned {
			o.node(string(node)).Spec.Unschedulable = true
		}
		for _, node := range c.before {
			before.Insert(string(node))
		}
		if c.change != nil {
			c.change(o)
		}
		o.PlaceGuards(before)
		var stands, passed, waits string
		for _, guard := range o.Guards {
			if waits += guard.Waits; guard.Stands {
				stands += guard.Node
			}
			if guard.Passed {
				passed += guard.Node
			}
		}
		require.Equal(t, []string{c.stands, c.passed}, []string{stands, passed}, name)
		require.Contains(t, waits, c.waits, name)
		require.Equal(t, c.waits == "", waits == "", name)
	}
}

func TestNodesOfOneDomainAreDrainedTogether(t *testing.T) {
	o := serving("a", "b", "c", "d", "e", "f")
	o.Cluster.Spec.FailureDomain = "rack"
	for i := range o.Nodes {
		o.Nodes[i].Labels, o.Nodes[i].Spec.Unschedulable = map[string]string{"rack": string(rune('x' + i/2))}, i < 3
	}
	members, _ := o.Form()
	o.Map = &v1alpha1.ShardMap{Spec: o.FirstMap(members)}
	o.PlaceGuards(nil)
	require.Equal(t, []bool{false, false, true}, []bool{o.Guards[0].Stands, o.Guards[1].Stands, o.Guards[2].Stands})
}
