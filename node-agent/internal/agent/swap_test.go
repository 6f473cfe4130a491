package agent

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/convert"
	"orlop.io/orlop/node-agent/internal/enginetest"
	"orlop.io/orlop/node-agent/internal/kube"
)

func (s *suite) shardMap(t require.TestingT) *v1alpha1.ShardMap {
	m := &v1alpha1.ShardMap{}
	require.NoError(t, s.Get(context.Background(), client.ObjectKey{Name: "main-rf1"}, m))
	return m
}

// successor follows the engine's map.
func (s *suite) successor(stamp uint64) (next *enginepb.ShardMap) {
	s.engine.With(func() { next = proto.CloneOf(s.engine.ShardMap) })
	next.Version, next.Lineage = next.GetVersion()+1, append([]uint64{stamp}, next.GetLineage()...)
	next.Shards[0].Epoch++
	return next
}

func (s *suite) propose(m *enginepb.ShardMap) {
	s.engine.With(func() { s.engine.Proposal = &enginepb.Proposal{Map: m, Reason: "A reason."} })
}

// object has the engine give this verdict on every map that is later than the API's, until allow.
func (s *suite) object(verdict enginepb.Verdict, awaited ...uint64) {
	s.engine.With(func() {
		s.engine.Objection, s.engine.Swaps, s.engine.Restores = &enginepb.Judgement{Verdict: verdict, Awaited: awaited}, nil, nil
	})
}

func (s *suite) allow() { s.engine.With(func() { s.engine.Objection = nil }) }

// awaitRetry returns a swap that follows one of the engine's objections. The first may be an earlier proposal's.
func (s *suite) awaitRetry(t *testing.T) *enginepb.Swap {
	t.Helper()
	var swaps []*enginepb.Swap
	apitest.Eventually(t, func(c *assert.CollectT) {
		s.engine.With(func() { swaps = s.engine.Swaps })
		require.GreaterOrEqual(c, len(swaps), 3)
	})
	return swaps[2]
}

// awaitMap waits until the API and the engine both have this map.
func (s *suite) awaitMap(t *testing.T, want *enginepb.ShardMap) {
	t.Helper()
	apitest.Eventually(t, func(c *assert.CollectT) {
		stored := convert.AddMap(&enginepb.Catalog{}, &s.shardMap(c).Spec).GetMaps()[0]
		require.True(c, proto.Equal(want, stored), "the API has %v", stored)
		s.engine.With(func() { require.True(c, proto.Equal(want, s.engine.ShardMap), "the engine has %v", s.engine.ShardMap) })
	})
}

func (s *suite) awaitEvent(t *testing.T, reason, phrase string) {
	t.Helper()
	apitest.Eventually(t, func(c *assert.CollectT) {
		var events eventsv1.EventList
		require.NoError(c, s.List(t.Context(), &events, client.MatchingFields{"reason": reason, "regarding.name": "main-rf1"}))
		require.Len(c, slices.DeleteFunc(events.Items, func(e eventsv1.Event) bool { return !strings.Contains(e.Note, phrase) }), 1)
	})
}

func (s *suite) testSwap(t *testing.T) {
	before, next := s.shardMap(t).Spec, s.successor(0x22)
	next.Active = append(next.Active, enginetest.OtherStore)
	s.propose(next)
	s.awaitMap(t, next)
	s.awaitEvent(t, "MapChanged", "A reason.")
	require.Equal(t, before.Plan, s.shardMap(t).Spec.Plan)
	s.Await(t, s.node, func(c *assert.CollectT) { require.Equal(c, v1alpha1.NewID(0x22), s.node.Status.Maps[0].Stamp) })
}

func (s *suite) testLostSwap(t *testing.T) {
	winner, loser := s.successor(0x33), s.successor(0x34)
	s.engine.With(func() {
		require.NoError(t, s.Update(t.Context(), convert.WithEngineMap(s.shardMap(t), winner)))
		s.engine.Proposal = &enginepb.Proposal{Map: loser}
	})
	s.awaitMap(t, winner)
}

func (s *suite) testForkedSwap(t *testing.T) {
	before, fork := s.shardMap(t).Spec, s.successor(0x44)
	s.object(enginepb.Verdict_VERDICT_FORKED)
	s.propose(fork)
	swap := s.awaitRetry(t)
	require.True(t, proto.Equal(convert.EngineMap(&before), swap.GetStored()) && proto.Equal(fork, swap.GetProposal().GetMap()), "it asked about %v", swap)
	require.True(t, swap.GetAfterFailure())
	require.Equal(t, before, s.shardMap(t).Spec)
}

func (s *suite) testLoneSwap(t *testing.T) {
	before, next := s.shardMap(t).Spec, s.successor(0x45)
	s.propose(next)
	apitest.Eventually(t, func(c *assert.CollectT) {
		s.engine.With(func() {
			require.True(c, proto.Equal(next, s.engine.Swaps[len(s.engine.Swaps)-1].GetProposal().GetMap()))
		})
	})
	s.object(enginepb.Verdict_VERDICT_WAIT)
	require.False(t, s.awaitRetry(t).GetAfterFailure(), "the wait would never end")
	require.Equal(t, before, s.shardMap(t).Spec)
	s.allow()
	s.awaitMap(t, next)
}

func (s *suite) testForkedRestore(t *testing.T) {
	before, fork := s.shardMap(t).Spec, s.successor(0x54)
	var own *enginepb.ShardMap
	s.object(enginepb.Verdict_VERDICT_FORKED)
	s.engine.With(func() { own = s.engine.ShardMap; s.engine.SetMap(fork) })
	want := &enginepb.Restore{Stored: convert.EngineMap(&before), Held: fork}
	apitest.Eventually(t, func(c *assert.CollectT) {
		s.engine.With(func() {
			require.GreaterOrEqual(c, len(s.engine.Restores), 2)
			require.True(c, proto.Equal(want, s.engine.Restores[0]), "it asked about %v", s.engine.Restores[0])
		})
	})
	require.Equal(t, before, s.shardMap(t).Spec)
	s.engine.With(func() { s.engine.ShardMap = nil; s.engine.SetMap(own) })
	s.allow()
}

// An engine that is two versions ahead is what a restore of etcd leaves.
func (s *suite) testRestore(t *testing.T) {
	held := s.successor(0x55)
	held.Version, held.Lineage = held.GetVersion()+1, append([]uint64{0x66}, held.GetLineage()...)
	s.engine.With(func() { s.engine.SetMap(held) })
	s.awaitMap(t, held)
	s.awaitEvent(t, "MapRestored", "put version 6 back")
}

func (s *suite) testLostMap(t *testing.T) {
	lost := s.shardMap(t)
	s.object(enginepb.Verdict_VERDICT_WAIT, enginetest.OtherStore)
	s.engine.With(func() {
		s.engine.Peers = append(s.engine.Peers, &enginepb.Peer{Store: enginetest.OtherStore, Node: "has-no-endpoint"})
		require.NoError(t, s.Delete(t.Context(), lost))
	})
	time.Sleep(idleInterval)
	require.True(t, apierrors.IsNotFound(s.Get(t.Context(), client.ObjectKeyFromObject(lost), &v1alpha1.ShardMap{})), "the engine awaits a store")
	s.awaitNode(t, v1alpha1.ConditionAwaitsNodes, "ShardMapMissing", `["has-no-endpoint"]`)

	s.engine.With(func() { s.engine.Status.Peers = []*enginepb.PeerStatus{{Store: enginetest.OtherStore, Linked: true}} })
	s.allow()
	s.awaitEvent(t, "MapRestored", "made it again, at version 6")
	require.Equal(t, lost.Spec, s.shardMap(t).Spec)
}

// freezer loses what is written to it once it is frozen.
type freezer struct {
	net.Conn
	frozen *atomic.Bool
}

func (f freezer) Write(data []byte) (int, error) {
	if f.frozen.Load() {
		return len(data), nil
	}
	return f.Conn.Write(data)
}

// An EndpointSlice admits no loopback address, so the dialer takes made-up ones to the one real server.
func (s *suite) testFrozenServer(t *testing.T, restConfig *rest.Config) {
	const service, first, second = "192.0.2.1", "192.0.2.2", "192.0.2.3"
	require.NoError(t, s.Create(t.Context(), &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes"}, AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{first}}, {Addresses: []string{second}}},
		Ports:     []discoveryv1.EndpointPort{{Port: new(int32(443))}},
	}))
	server, err := url.Parse(restConfig.Host)
	require.NoError(t, err)
	var frozen atomic.Bool
	restConfig = rest.CopyConfig(restConfig)
	restConfig.Host, restConfig.ServerName = "https://"+service, server.Hostname()
	restConfig.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	restConfig.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, server.Host)
		if err != nil || address == second+":443" {
			return conn, err
		}
		context.AfterFunc(t.Context(), func() { _ = conn.Close() })
		return freezer{conn, &frozen}, nil
	}
	s.startAgent(t, restConfig)
	swap := func(stamp uint64) time.Duration {
		next, started := s.successor(stamp), time.Now()
		s.propose(next)
		s.awaitMap(t, next)
		return time.Since(started)
	}
	swap(0x77)
	frozen.Store(true)
	took := swap(0x88)
	require.Less(t, took, kube.Timeout/2)
	t.Logf("the first swap took %v, and the next %v", took, swap(0x99))
}
