package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/query"
)

// patience is how long a node may make no progress before the others are asked in its place.
const patience = 3 * time.Second

// lister asks as few nodes as have every shard between them.
type lister struct {
	agents query.Client
	nodes  []v1alpha1.MemberEndpoint
}

func (m Metadata) newLister(ctx context.Context, snapshot *v1alpha1.Snapshot) (*lister, error) {
	cluster, err := m.Service.formedCluster(ctx)
	if err != nil {
		return nil, err
	}
	shardMap := &v1alpha1.ShardMap{}
	agents, err := query.NewClient(ctx, m.Service.API, m.Service.Namespace)
	err = errors.Join(err, m.Service.API.Get(ctx, client.ObjectKey{Name: cluster.Status.ShardMap}, shardMap))
	pinned := snapshot.Spec.Pinned
	return &lister{agents, slices.DeleteFunc(shardMap.Status.Endpoints, func(at v1alpha1.MemberEndpoint) bool { return pinned != nil && at.Member != *pinned })}, err
}

// next gives the ranges from the offset up to some later one. It outlasts a failover.
func (l *lister) next(ctx context.Context, get *enginepb.GetChanges) ([]*csi.BlockMetadata, uint64, error) {
	for began, asked := time.Now(), time.Now(); ; {
		answers, err := l.gather(ctx, get)
		if err == nil {
			if ranges, end := join(answers); end > get.GetOffset() {
				return ranges, end, nil
			}
			err = errors.New("the storage nodes have not destaged it yet. See whether the pool is full")
			if time.Since(asked) > patience {
				stuck := slices.IndexFunc(answers, func(answer *enginepb.Changes) bool { return answer.GetEnd() <= get.GetOffset() })
				l.askLast(stuck)
				asked = time.Now()
			}
		}
		if time.Since(began) > longestWait {
			return nil, 0, err
		}
		select {
		case <-time.After(min(time.Millisecond+time.Since(began)/4, time.Second)):
		case <-ctx.Done():
			return nil, 0, ctx.Err()
		}
	}
}

// gather moves each node that adds nothing to the end of the list.
func (l *lister) gather(ctx context.Context, get *enginepb.GetChanges) (answers []*enginepb.Changes, err error) {
	var covered []bool
	for range l.nodes {
		at := l.nodes[len(answers)]
		answer, failure := l.agents.Changes(ctx, at.Endpoint, get)
		if failure != nil {
			err = fmt.Errorf("node %q says: %w", at.Node, failure)
		}
		adds := false
		covered = append(covered, make([]bool, max(0, len(answer.GetCurrent())-len(covered)))...)
		for shard, isCurrent := range answer.GetCurrent() {
			adds, covered[shard] = adds || isCurrent && !covered[shard], covered[shard] || isCurrent
		}
		if !adds {
			l.askLast(len(answers))
		} else if answers = append(answers, answer); !slices.Contains(covered, false) {
			return answers, nil
		}
	}
	return nil, errors.Join(errors.New("no node that answers has a current copy of some shards"), err)
}

func (l *lister) askLast(n int) {
	at := l.nodes[n]
	l.nodes = append(slices.Delete(l.nodes, n, n+1), at)
}

// join merges lists as far as all of them go.
func join(answers []*enginepb.Changes) (joined []*csi.BlockMetadata, end uint64) {
	var all []*enginepb.Range
	end = answers[0].GetEnd()
	for _, answer := range answers {
		all, end = append(all, answer.GetRanges()...), min(end, answer.GetEnd())
	}
	slices.SortFunc(all, func(a, b *enginepb.Range) int { return cmp.Compare(a.GetOffset(), b.GetOffset()) })
	for _, one := range all {
		from, to := int64(one.GetOffset()), int64(min(end, one.GetOffset()+one.GetLength()))
		if n := len(joined) - 1; n >= 0 && from <= joined[n].GetByteOffset()+joined[n].GetSizeBytes() {
			joined[n].SizeBytes = max(joined[n].GetSizeBytes(), to-joined[n].GetByteOffset())
		} else if from < to {
			joined = append(joined, &csi.BlockMetadata{ByteOffset: from, SizeBytes: to - from})
		}
	}
	return joined, end
}
