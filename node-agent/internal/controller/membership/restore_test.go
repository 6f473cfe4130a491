package membership

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/node-agent/enginepb"
)

func TestWhomALostMapWaitsFor(t *testing.T) {
	for name, c := range map[string]struct {
		minCopies      uint32
		linked, inSync []uint64
		want           []string
	}{
		"two unheard copies could have taken writes": {2, []uint64{2, 3}, []uint64{1, 4, 5}, []string{"d", "e"}},
		"one could not":             {2, []uint64{2, 3}, []uint64{1, 2, 5}, nil},
		"unless one is enough":      {1, []uint64{2, 3}, []uint64{1, 2, 5}, []string{"e"}},
		"every copy is heard":       {1, []uint64{2, 3}, []uint64{1, 2, 3}, nil},
		"most stores are not heard": {2, []uint64{2}, []uint64{1, 2}, []string{"c", "d", "e"}},
	} {
		status := &enginepb.Status{Store: 1}
		for _, store := range c.linked {
			status.Peers = append(status.Peers, &enginepb.PeerStatus{Store: store, Linked: true})
		}
		catalog := &enginepb.Catalog{
			Maps:  []*enginepb.ShardMap{{Id: 3, Active: []uint64{1, 2, 3, 4, 5}, Shards: []*enginepb.Shard{{InSync: []uint64{1, 2}}, {InSync: c.inSync}}}},
			Plans: []*enginepb.Plan{{Map: 3, MinCopies: c.minCopies}},
		}
		for i, node := range []string{"a", "b", "c", "d", "e"} {
			catalog.Peers = append(catalog.Peers, &enginepb.Peer{Store: uint64(i + 1), Node: node})
		}
		require.ElementsMatch(t, c.want, awaited(status, catalog, 3), name)
	}
}
