package local_test

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// TestFaultDomains has five nodes, of which 3, 4 and 5 come to share a rack.
func TestFaultDomains(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "5"}, smallDrives...)...)
	v, m := c.anyPathVolume(t, "racked", "64Mi"), newModel(64*mib)
	host := v.connect(t, 1)
	must(t, m.fill(host))
	l := m.startLoad(t, everyday, host)

	for i, rack := range []string{"a", "b", "c", "c", "c"} {
		c.label(t, i+1, "rack", rack)
	}
	c.patchSpec(t, `{"failureDomain": "rack"}`)
	eventually(t, func() error {
		// Each shard has three copies, so that leaves one for the third rack.
		return everyShardOn(c.shardMap(t), 1, 2)
	})
	c.awaitHealthy(t)

	c.each(t, "kill", 3, 4, 5)
	for node := 3; node <= 5; node++ {
		c.awaitEvicted(t, node)
	}
	must(t, l.await(8*mib))
	c.each(t, "start", 3, 4, 5)
	c.awaitHealthy(t)

	noDrives := `[{"op": "remove", "path": "/spec/nodeOverrides/3/drives"}, {"op": "remove", "path": "/spec/nodeOverrides/4/drives"}]`
	must(t, c.api(t).Patch(t.Context(), c.storageCluster(t), client.RawPatch(types.JSONPatchType, []byte(noDrives))))
	eventually(t, func() error {
		if nodes := c.storageCluster(t).Status.Nodes; len(nodes) != 3 {
			return fmt.Errorf("the cluster has the nodes %v", nodes)
		}
		return onlyOn(c.shardMap(t), []int{1, 2, 3})
	})
	c.each(t, "kill", 4, 5)
	must(t, l.await(8*mib))
	must(t, l.stop())
	t.Logf("%d commands, none failed; the longest pause was %.2f s", l.commands.Load(), l.longestPause().Seconds())
	awaitCondition(t, c.api(t), v1alpha1.ConditionHealthy, metav1.ConditionTrue)
	c.each(t, "kill", 1, 2)
	must(t, m.verify(v.connect(t, 3)))
}

func everyShardOn(shards v1alpha1.ShardMapSpec, nodes ...int) error {
	for _, member := range shards.Members {
		wanted := slices.ContainsFunc(nodes, func(node int) bool { return nodeName(node) == member.Node })
		if wanted && slices.ContainsFunc(shards.Shards, func(s v1alpha1.Shard) bool { return !slices.Contains(s.InSync, member.Store) }) {
			return fmt.Errorf("%s lacks some shards in version %d", member.Node, shards.Version)
		}
	}
	return nil
}
