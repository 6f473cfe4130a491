package local_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// shardMaps come in the order of their replication factors.
func (c *cluster) shardMaps(t *testing.T) []v1alpha1.ShardMap {
	t.Helper()
	var maps v1alpha1.ShardMapList
	must(t, c.api(t).List(t.Context(), &maps))
	if len(maps.Items) == 0 {
		t.Fatal("there is no shard map")
	}
	return maps.Items
}

func (c *cluster) shardMap(t *testing.T) v1alpha1.ShardMapSpec {
	t.Helper()
	maps := c.shardMaps(t)
	return maps[len(maps)-1].Spec
}

func (c *cluster) mustStatus(t *testing.T, node int) *enginepb.Status {
	t.Helper()
	status, err := c.status(node)
	must(t, err)
	return status
}

// healthy asks the map and the engines, since the cluster's condition may be from before a fault.
func (c *cluster) healthy(t *testing.T) error {
	t.Helper()
	for _, shards := range c.shardMaps(t) {
		if err := c.follows(shards.Spec); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) follows(shards v1alpha1.ShardMapSpec) error {
	for i, shard := range shards.Shards {
		homes := shards.Plan.Shards[i].Homes
		if shard.Primary != homes[0] || !slices.Equal(slices.Sorted(slices.Values(shard.InSync)), slices.Sorted(slices.Values(homes))) {
			return fmt.Errorf("in version %d, shard %d is %+v and is planned on %v", shards.Version, i, shard, homes)
		}
	}
	for _, node := range c.nodes() {
		status, err := c.status(node)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(status.GetMaps(), func(m *enginepb.MapStatus) bool {
			return m.GetId() == uint32(shards.ReplicationFactor) && m.GetVersion() == uint64(shards.Version) && m.GetPlan() == uint64(shards.Plan.Version) &&
				m.GetLed() > 0 && m.GetWritable() == m.GetLed() && m.GetResyncing() == 0
		}) {
			return fmt.Errorf("node %d does not serve version %d: %v", node, shards.Version, status)
		}
	}
	return nil
}

func (c *cluster) awaitHealthy(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		time.Sleep(50 * time.Millisecond) // A map is large, and the engines need the CPU.
		return c.healthy(t)
	})
	awaitCondition(t, c.api(t), v1alpha1.ConditionHealthy, metav1.ConditionTrue)
}

func (c *cluster) awaitEvicted(t *testing.T, node int) {
	t.Helper()
	eventually(t, func() error {
		time.Sleep(50 * time.Millisecond)
		shards := c.shardMap(t)
		for _, member := range shards.Members {
			if member.Node == nodeName(node) && slices.Contains(shards.Active, member.Store) {
				return fmt.Errorf("node %d is active in version %d", node, shards.Version)
			}
		}
		return nil
	})
}

// alone does something while every other node is dead, so that reads can come only from this one's copy.
func (c *cluster) alone(t *testing.T, node int, do func()) {
	t.Helper()
	c.each(t, "kill", c.nodes(node)...)
	do()
	c.each(t, "start", c.nodes(node)...)
	c.awaitHealthy(t)
}

// state is a process's letter in ps, and Z when it is gone.
func (c *cluster) state(t *testing.T, process string) string {
	t.Helper()
	if found, err := procfs.NewProc(c.pid(t, process)); err == nil {
		if stat, err := found.Stat(); err == nil {
			return stat.State
		}
	}
	return "Z"
}

func (c *cluster) awaitState(t *testing.T, process, want string) {
	t.Helper()
	eventually(t, func() error {
		if state := c.state(t, process); state != want {
			return fmt.Errorf("%s is in state %s, not %s", process, state, want)
		}
		return nil
	})
}

// freeze returns once the process has stopped.
func (c *cluster) freeze(t *testing.T, process string) (thaw func()) {
	t.Helper()
	c.signal(t, process, syscall.SIGSTOP)
	c.awaitState(t, process, "T")
	return func() { c.signal(t, process, syscall.SIGCONT) }
}
