package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// +kubebuilder:rbac:groups=orlop.io,resources=shardmaps,verbs=get;update

const (
	proposalInterval = 100 * time.Millisecond
	// The engine answers as soon as it has a proposal, so an idle node need not be asked often.
	proposalWait = 5 * time.Second
	// How long a lone proposal waits, so that a majority that was also cut off from the API swaps first.
	loneWait = 5 * time.Second
	// A longer time between two of the API's answers starts that wait again.
	loneGap = 2 * time.Second
	// The operator's writes conflict with a swap too, and those are worth no pause.
	swapTries = 4
	// While this node fetches shards, it stores changes that can wait at this pace. Each map costs every
	// node a checkpoint, and agents that race for one make the API server validate all their proposals.
	gatherTime = 5 * time.Second
)

// swapper stores the engine's proposals in the API. It reads no cache, and waits for no other loop.
type swapper struct {
	*agent
	// By map id.
	lone map[uint32]vigil
	// When this agent last stored a map.
	swapped time.Time
	// The map that was last read, which spares the API a read for each proposal that waits.
	read *v1alpha1.ShardMapSpec
}

// vigil is how long a lone proposal has stood while the API answered.
type vigil struct {
	version      uint64
	since, heard time.Time
}

// hear notes an answer from the API.
func (v vigil) hear(version uint64, now time.Time) vigil {
	if v.version != version || now.Sub(v.heard) > loneGap {
		v.version, v.since = version, now
	}
	v.heard = now
	return v
}

func (v vigil) over() bool { return v.heard.Sub(v.since) >= loneWait }

func (s *swapper) step(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	before := s.lone
	s.lone = map[uint32]vigil{}
	// The reporter tells of an engine that does not answer.
	proposals, _ := s.engine.Proposals(ctx, proposalWait)

	var failures error
	for _, proposal := range proposals {
		id := proposal.GetMap().GetId()
		if proposal.GetLone() {
			s.lone[id] = before[id]
		}
		var err error
		for range swapTries {
			if err = s.swap(ctx, proposal); !apierrors.IsConflict(err) {
				break
			}
		}
		if err != nil {
			delete(s.lone, id)
			failures = errors.Join(failures, fmt.Errorf("storing version %d of the shard map: %w", proposal.GetMap().GetVersion(), err))
		}
	}
	return proposalInterval, failures
}

func (s *swapper) swap(ctx context.Context, proposal *enginepb.Proposal) error {
	next := proposal.GetMap()
	status, err := s.status(ctx)
	if err != nil {
		return err
	}
	if s.gathers(status, next) {
		return nil
	}
	stored, err := s.liveMap(ctx, status, next.GetId())
	if err != nil {
		return err
	}
	if s.read = &stored.Spec; s.gathers(status, next) {
		return nil
	}
	switch version := uint64(stored.Spec.Version); {
	case version >= next.GetVersion():
		return s.adopt(ctx, stored)
	case version < next.GetVersion()-1:
		s.wakeRestorer.wake()
		return fmt.Errorf("the API is back at version %d", version)
	case stored.Spec.Stamp() != parentStamp(next):
		return fmt.Errorf("the API holds another version %d than this engine", version)
	}
	if proposal.GetLone() {
		id := next.GetId()
		if s.lone[id] = s.lone[id].hear(next.GetVersion(), time.Now()); !s.lone[id].over() {
			return nil
		}
	}

	before, swapped := len(stored.Spec.Active), withEngineMap(stored, next)
	if !isOrdered(&stored.Spec, &swapped.Spec) {
		return errors.New("the order to roll back has been withdrawn")
	}
	noteHistory(&stored.Spec, &swapped.Spec, metav1.Now())
	if stored, err = s.servers.update(ctx, swapped); err != nil {
		return err
	}
	s.swapped = time.Now()
	err = s.adopt(ctx, stored)
	kind := corev1.EventTypeNormal
	if len(stored.Spec.Active) < before {
		kind = corev1.EventTypeWarning
	}
	s.announce(ctx, stored, kind, "MapChanged", proposal.GetReason())
	return err
}

// gathers is true while a proposal is held for more changes to join it.
func (s *swapper) gathers(status *enginepb.Status, next *enginepb.ShardMap) bool {
	fetching := slices.ContainsFunc(status.GetMaps(), func(m *enginepb.MapStatus) bool { return m.GetResyncing() > 0 })
	return fetching && time.Since(s.swapped) < gatherTime && s.read != nil && canWait(s.read, next)
}

// canWait is true if next follows stored, and only adds copies to shards that take writes or moves their primaries.
func canWait(stored *v1alpha1.ShardMapSpec, next *enginepb.ShardMap) bool {
	keeps := func(stores []uint64, old []v1alpha1.ID) bool {
		return !slices.ContainsFunc(old, func(id v1alpha1.ID) bool { return !slices.Contains(stores, id.Uint64()) })
	}
	if uint32(stored.ReplicationFactor) != next.GetId() || uint64(stored.Version)+1 != next.GetVersion() ||
		len(stored.Shards) != len(next.GetShards()) || len(stored.Active) != len(next.GetActive()) || !keeps(next.GetActive(), stored.Active) {
		return false
	}
	for i, old := range stored.Shards {
		copies := next.GetShards()[i].GetInSync()
		if !keeps(copies, old.InSync) || len(copies) > len(old.InSync) && len(old.InSync) < int(stored.Plan.MinCopies) {
			return false
		}
	}
	return true
}

func parentStamp(m *enginepb.ShardMap) v1alpha1.ID {
	if lineage := m.GetLineage(); len(lineage) > 1 {
		return v1alpha1.NewID(lineage[1])
	}
	return ""
}

// adopt does not wait for the watch, which may hang with its server.
func (s *swapper) adopt(ctx context.Context, stored *v1alpha1.ShardMap) error {
	_, err := s.engine.Apply(ctx, addMap(&enginepb.Catalog{}, &stored.Spec))
	s.wakeReporter.wake()
	return err
}

// liveMap reads a map of the cluster that the engine serves, and of no later one of that name.
func (a *agent) liveMap(ctx context.Context, engine *enginepb.Status, id uint32) (*v1alpha1.ShardMap, error) {
	stored, err := get[v1alpha1.ShardMap](ctx, a.servers, client.ObjectKey{Name: v1alpha1.ShardMapName(a.Cluster, int32(id))})
	if err == nil && stored.Spec.ClusterID != engine.GetCluster() {
		return nil, fmt.Errorf("ShardMap %q is for cluster %s, and the engine serves %q", stored.Name, stored.Spec.ClusterID, engine.GetCluster())
	}
	return stored, err
}
