package local_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

func (c *cluster) setCordon(t *testing.T, node int, on bool) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"spec": {"unschedulable": %t}}`, on)
	must(t, c.api(t).Patch(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName(node)}}, client.RawPatch(types.MergePatchType, patch)))
}

func (c *cluster) awaitGuardPod(t *testing.T, node int, stands bool) {
	t.Helper()
	eventually(t, func() error {
		err := c.api(t).Get(t.Context(), client.ObjectKey{Namespace: "orlop-system", Name: "orlop-guard-" + nodeName(node)}, &corev1.Pod{})
		return unless(stands && err == nil || !stands && apierrors.IsNotFound(err), "reading the guard of node %d gave %v", node, err)
	})
}

// kubectlDrain returns when `kubectl drain` would.
func (c *cluster) kubectlDrain(t *testing.T, node int) {
	t.Helper()
	c.awaitGuardPod(t, node, true)
	c.setCordon(t, node, true)
	// The canary has no budget, so its eviction is a delete.
	canary := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "orlop-system", Name: "orlop-canary-" + nodeName(node)}}
	must(t, c.api(t).Delete(t.Context(), canary))
	c.awaitGuardPod(t, node, false)
}

// TestFaultPowerOffAfterDrain freezes engines, which tells the others as little as a power cut.
func TestFaultPowerOffAfterDrain(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, smallDrives...)
	// A wait for a node now outlasts the load's patience.
	c.patchSpec(t, `{"failureTimeout": "10m"}`)
	eventually(t, func() error {
		return unless(c.shardMap(t).Plan.FailureTimeout.Duration == 10*time.Minute, "the plan has the old timeout")
	})
	c.awaitHealthy(t)
	v, m := c.volume(t, "data", "32Mi"), newModel(32*mib)
	pinned, data := c.volume(t, "pinned", "1Mi", "replicationFactor=1").connect(t, 1), randomBytes(1, blockSize)
	host := v.multipath(t, 1, 2, 3)
	wantEqual(t, "the node with the token", awaitHolder(t, host), 1)
	l := m.startLoad(t, everyday, host)
	powerOff := func(t *testing.T, node int) {
		thaw := c.freezeEngine(t, node)
		defer thaw()
		must(t, l.await(8*mib))
	}

	inTurn(t, []subtest{
		{"OnlyCordoned", func(t *testing.T) {
			version := c.shardMap(t).Version
			c.setCordon(t, 1, true)
			must(t, l.await(8*mib))
			time.Sleep(2 * time.Second)
			wantEqual(t, "the map's version", c.shardMap(t).Version, version)
		}},
		{"HandsOver", func(t *testing.T) {
			c.kubectlDrain(t, 1)
			must(t, pinned.Write(0, data))
			powerOff(t, 1)
			awaitCondition(t, c.api(t), v1alpha1.ConditionHealthy, metav1.ConditionFalse, `"node-1" is drained`)
		}},
		{"ComesBackWhenNeeded", func(t *testing.T) {
			restore := c.stopEngine(t, 2)
			must(t, l.await(4*mib))
			c.awaitGuardPod(t, 1, true)
			restore()
			c.awaitGuardPod(t, 1, false)
			powerOff(t, 1)
		}},
		{"Uncordoned", func(t *testing.T) {
			c.setCordon(t, 1, false)
			c.awaitHealthy(t)
		}},
		{"NoCopyToSpareAndNoOtherNode", func(t *testing.T) {
			c.patchSpec(t, `{"minCopies": 3}`)
			eventually(t, func() error { return unless(c.shardMap(t).Plan.MinCopies == 3, "the plan has the old minCopies") })
			c.kubectlDrain(t, 2)
			must(t, l.await(4*mib))
			c.setCordon(t, 3, true)
			awaitCondition(t, c.api(t), v1alpha1.ConditionDrainable, metav1.ConditionFalse, `node "node-2" to be uncordoned`)
			c.setCordon(t, 3, false)
			c.setCordon(t, 2, false)
		}},
		{"NoCopyToSpare", func(t *testing.T) {
			c.do(t, "add")
			c.awaitMembers(t, 1, 2, 3, 4)
			c.kubectlDrain(t, 2)
			shards := c.shardMap(t)
			wantEqual(t, "a shard is short of copies", slices.ContainsFunc(shards.Shards, func(s v1alpha1.Shard) bool { return len(s.InSync) < 3 }), false)
			powerOff(t, 2)
		}},
	})
	must(t, l.stop())
	must(t, m.verify(host))
	t.Logf("%d commands, none failed; the longest pause was %.2f s", l.commands.Load(), l.longestPause().Seconds())
}
