package assess

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

// gatewayWorld has a letter for each node.
type gatewayWorld struct {
	nodes, leaving, down, dead, deleted string
	// The gateways that have not stored the attachment, that the host is connected to, and that do not say.
	unexported, connected, mute string
}

func (w gatewayWorld) observe(host string, gateways []string) *ObservedGateways {
	now := time.Unix(1e6, 0)
	o := &ObservedGateways{Volume: apitest.Volume("v", 256, 3), Cluster: serving().Cluster, Map: &v1alpha1.ShardMap{}, Deleted: sets.New[string](), Now: now}
	isDown := func(node string) bool { return strings.Contains(w.down+w.dead+w.deleted, node) }
	for node := range strings.SplitSeq(w.nodes, "") {
		o.Cluster.Status.Nodes = append(o.Cluster.Status.Nodes, v1alpha1.ClusterNode{Name: node, Up: !isDown(node), Leaving: strings.Contains(w.leaving, node)})
		o.Map.Spec.Members = append(o.Map.Spec.Members, v1alpha1.Member{Store: storeOf(node), Node: node})
		switch {
		case strings.Contains(w.dead, node):
			o.Map.Status.Absent = append(o.Map.Status.Absent, v1alpha1.Absence{Store: storeOf(node), Since: metav1.NewTime(now.Add(-time.Hour))})
		case isDown(node):
			o.Map.Status.Absent = append(o.Map.Status.Absent, v1alpha1.Absence{Store: storeOf(node), Since: metav1.NewTime(now.Add(-time.Minute))})
		default:
			o.Map.Spec.Active = append(o.Map.Spec.Active, storeOf(node))
		}
	}
	o.Deleted.Insert(strings.Split(w.deleted, "")...)
	apitest.Attach(o.Volume, host, false, gateways...)
	status := v1alpha1.AttachmentStatus{Epoch: 1}
	for _, node := range o.Volume.Spec.Attachments[0].GatewayNodes() {
		path := v1alpha1.Path{Node: node, Exported: !strings.Contains(w.unexported, node), Down: isDown(node) || !strings.Contains(w.nodes, node)}
		if !strings.Contains(w.mute, node) {
			path.Connected = new(strings.Contains(w.connected, node))
		}
		status.Paths = append(status.Paths, path)
	}
	o.Volume.Status.Attachments = []v1alpha1.AttachmentStatus{status}
	return o
}

func (o *ObservedGateways) next() []string { return o.Next(&o.Volume.Spec.Attachments[0]) }

func TestGatewaysFollowTheCluster(t *testing.T) {
	type w = gatewayWorld
	for name, c := range map[string]struct {
		w
		host, have, want string
	}{
		"nothing to do":                    {w: w{nodes: "abcd", connected: "abc"}, have: "a,b,c", want: "a,b,c"},
		"too few":                          {w: w{nodes: "ab", connected: "a"}, have: "a", want: "a,b"},
		"one restarts":                     {w: w{nodes: "abcd", down: "a", connected: "bc"}, have: "a,b,c", want: "a,b,c"},
		"two are down":                     {w: w{nodes: "abcd", down: "ab", connected: "c"}, have: "a,b,c", want: "a,b,c,d"},
		"they are back":                    {w: w{nodes: "abcd", connected: "abcd"}, host: "d", have: "a,b,c,d", want: "3"},
		"one is long dead":                 {w: w{nodes: "abcd", dead: "a", connected: "abc"}, have: "a,b,c", want: "-,b,c,d"},
		"and nothing replaces it":          {w: w{nodes: "abc", dead: "a", connected: "bc"}, have: "a,b,c", want: "a,b,c"},
		"one is deleted":                   {w: w{nodes: "abcd", deleted: "b", connected: "abc"}, have: "a,b,c", want: "a,-,c,d"},
		"one is no member any more":        {w: w{nodes: "bcd", mute: "a"}, have: "a,b,c", want: "-,b,c,d"},
		"one leaves":                       {w: w{nodes: "abcd", leaving: "a", connected: "abc"}, have: "a,b,c", want: "-,b,c,d"},
		"the only one leaves":              {w: w{nodes: "ab", leaving: "a", connected: "a"}, have: "a", want: "a,b"},
		"the new one has not stored it":    {w: w{nodes: "ab", leaving: "a", unexported: "b"}, have: "a,b", want: "a,b"},
		"the host has not followed":        {w: w{nodes: "ab", leaving: "a", connected: "a"}, have: "a,b", want: "a,b"},
		"the old one does not say":         {w: w{nodes: "ab", leaving: "a", mute: "a"}, have: "a,b", want: "a,b"},
		"the host's other path has died":   {w: w{nodes: "ab", leaving: "a", down: "b", connected: "ab"}, have: "a,b", want: "a,b"},
		"the host has followed":            {w: w{nodes: "ab", leaving: "a", connected: "ab"}, have: "a,b", want: "-,b"},
		"there is no host":                 {w: w{nodes: "ab", leaving: "a"}, have: "a,b", want: "-,b"},
		"all leave":                        {w: w{nodes: "ab", leaving: "ab", connected: "ab"}, have: "a,b", want: "a,b"},
		"the own node is back":             {w: w{nodes: "abcd", connected: "bcd"}, host: "a", have: "-,b,c,d", want: "a,b,c,d"},
		"the host has yet to reach it":     {w: w{nodes: "abcd", connected: "bcd"}, host: "a", have: "a,b,c,d", want: "a,b,c,d"},
		"it takes the first one's place":   {w: w{nodes: "abcd", connected: "abcd"}, host: "a", have: "a,b,c,d", want: "a,-,c,d"},
		"the own node has got drives":      {w: w{nodes: "abcd", connected: "abc"}, host: "d", have: "a,b,c", want: "a,b,c,d"},
		"the own node is leaving":          {w: w{nodes: "abcd", leaving: "a", connected: "bcd"}, host: "a", have: "-,b,c,d", want: "-,b,c,d"},
		"an empty position is not reused":  {w: w{nodes: "abc", connected: "bc"}, have: "-,b,c", want: "-,b,c,a"},
		"the test host has all, dead ones": {w: w{nodes: "abcde", dead: "a"}, host: v1alpha1.TestHost, have: "a,b,c,d", want: "a,b,c,d,e"},
	} {
		next := c.observe(c.host, strings.Split(c.have, ",")).next()
		if c.want == "3" {
			require.Len(t, slices.DeleteFunc(next, func(node string) bool { return node == v1alpha1.NoGateway }), 3, name)
			require.Contains(t, next, c.host, name)
		} else {
			require.Equal(t, c.want, strings.Join(next, ","), name)
		}
	}
	require.Equal(t, 9*time.Minute, w{nodes: "abc", down: "a", dead: "b"}.observe("h", []string{"a", "b", "c"}).UntilNext())
}

func TestAPositionIsReusedOnlyWhenEveryStoreKnowsThatItIsEmpty(t *testing.T) {
	full := slices.Repeat([]string{v1alpha1.NoGateway}, v1alpha1.MaxGateways)
	full[7] = "a"
	o := gatewayWorld{nodes: "ab", connected: "a"}.observe("h", full)
	o.Volume.Generation, o.Volume.Status.FencedGeneration = 71, 70
	require.Equal(t, full, o.next())
	o.Volume.Status.FencedGeneration = 71
	require.Equal(t, []string{"a", "b"}, o.next()[7:9])
}

func TestTheOwnNodeWaitsUntilItsPositionIsKnownToBeEmpty(t *testing.T) {
	o := gatewayWorld{nodes: "abcd", connected: "bcd"}.observe("a", []string{"-", "b", "c", "d"})
	o.Volume.Generation = o.Volume.Status.FencedGeneration + 1
	require.Equal(t, []string{"-", "b", "c", "d"}, o.next())
}

func TestGatewaysDoNotChangeUnderAnOldSpec(t *testing.T) {
	o := gatewayWorld{nodes: "ab"}.observe("h", []string{"a"})
	v1alpha1.SetCondition(&o.Volume.Status.Conditions, 0, v1alpha1.ConditionReady, true, "Stored", "")
	require.True(t, o.MayChange())
	o.Reports = Reports{"b": {Store: storeOf("b"), Volumes: []v1alpha1.VolumeReport{{ID: o.Volume.Spec.ID, Generation: o.Volume.Generation + 1}}}}
	require.False(t, o.MayChange())
	o.Reports = nil
	o.Volume.Generation++
	require.False(t, o.MayChange())
	o.Volume.Status.ObservedGeneration++
	v1alpha1.SetCondition(&o.Volume.Status.Conditions, 0, v1alpha1.ConditionReady, false, v1alpha1.ReasonOlderThanData, "")
	require.False(t, o.MayChange())
}

func TestGatewaysUnderRandomChanges(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func(from string, percent int) (picked string) {
		for _, node := range from {
			if random.IntN(100) < percent {
				picked += string(node)
			}
		}
		return picked
	}
	// It has drives, so it returns to the list again and again.
	const host = "h"
	list := []string{"a", "b", "c"}
	for round := range 3000 {
		const all = "abcdefgh"
		w := gatewayWorld{nodes: all, leaving: some(all, 25), down: some(all, 15), dead: some(all, 10), connected: some(all, 50)}
		works := func(node string) bool {
			return node != v1alpha1.NoGateway && strings.Contains(w.connected, node) && !strings.Contains(w.down+w.dead, node)
		}
		for step := 0; ; step++ {
			o := w.observe(host, list)
			o.Volume.Generation, o.Volume.Status.FencedGeneration = int64(round), int64(round)
			next := o.next()
			if slices.Equal(next, list) {
				break
			}
			require.Less(t, step, 4, "it does not settle in %+v", w)
			require.LessOrEqual(t, len(next), v1alpha1.MaxGateways)
			for position, node := range list {
				require.True(t, node == v1alpha1.NoGateway || next[position] == node || next[position] == v1alpha1.NoGateway && !slices.Contains(next, node), "%q moved: %q to %q", node, list, next)
			}
			require.True(t, slices.ContainsFunc(next, works) || !slices.ContainsFunc(list, works), "the last path went in %+v: %q to %q", w, list, next)
			list = next
		}
		usable := func(node string) bool {
			return node != v1alpha1.NoGateway && !strings.Contains(w.leaving+w.down+w.dead, node)
		}
		count := func(nodes []string) int {
			return len(slices.DeleteFunc(slices.Clone(nodes), func(n string) bool { return !usable(n) }))
		}
		require.GreaterOrEqual(t, count(list), min(2, count(strings.Split(all, ""))), "%+v: %q", w, list)
	}
	require.Len(t, list, v1alpha1.MaxGateways, "positions were reused")
}
