package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/convert"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
)

// +kubebuilder:rbac:groups=orlop.io,resources=shardmaps,verbs=get;update

const (
	proposalInterval = 100 * time.Millisecond
	// The engine answers as soon as it has a proposal, so a long poll delays none.
	proposalWait = 5 * time.Second
	// The operator's writes to a map also cause conflicts, so a swap is tried again at once.
	swapTries = 4
	// While this node resyncs, changes that can wait are stored at most this often. Each version costs every
	// node a checkpoint, and agents that race for one make the API server validate all their proposals.
	batchInterval = 5 * time.Second
)

// ProposalReconciler stores the engine's proposals in the API by compare-and-swap. Every failover
// goes through it, so it waits for no other controller.
type ProposalReconciler struct {
	maps    shardMaps
	servers *kube.Servers
	engine  *engineclient.Client

	// The maps for which a try has failed since the engine last judged a proposal.
	failed sets.Set[uint32]
	// When this agent last stored a map.
	swapped time.Time
	// The map that was last read. It saves a read from the API for each proposal that is batched.
	read *v1alpha1.ShardMapSpec

	onApplied, onAPIBehind job.Signal
}

// NewProposalReconciler does no I/O.
func NewProposalReconciler(cfg config.Config, api kube.API, engine *engineclient.Client) *ProposalReconciler {
	return &ProposalReconciler{maps: shardMaps{cfg, api}, servers: api.Servers, engine: engine, failed: sets.New[uint32]()}
}

// SetupWithManager adds the controller. It needs no source, because Reconcile itself waits for the engine.
func (r *ProposalReconciler) SetupWithManager(mgr manager.Manager) error {
	return job.Add(mgr, job.Job{Name: "proposals", Reconciler: r, Retry: proposalInterval})
}

// OnApplied fires when the engine has been sent a stored map.
func (r *ProposalReconciler) OnApplied() source.Source { return r.onApplied.Source() }

// OnAPIBehind fires when the API has an older map than the one that a proposal follows.
func (r *ProposalReconciler) OnAPIBehind() source.Source { return r.onAPIBehind.Source() }

// Reconcile waits for the engine's proposals, and tries to store each.
func (r *ProposalReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, engineclient.Timeout)
	defer cancel()
	// The node's status tells of an engine that does not answer.
	proposals, _ := r.engine.Proposals(ctx, proposalWait)

	var failures error
	for _, proposal := range proposals {
		var err error
		for range swapTries {
			if err = r.swap(ctx, proposal); !apierrors.IsConflict(err) {
				break
			}
		}
		if err != nil {
			r.failed.Insert(proposal.GetMap().GetId())
			failures = errors.Join(failures, fmt.Errorf("storing version %d of the shard map: %w", proposal.GetMap().GetVersion(), err))
		}
	}
	if failures != nil {
		return reconcile.Result{}, failures
	}
	return reconcile.Result{RequeueAfter: proposalInterval}, nil
}

// swap stores a proposal if the engine allows that over the API's map. If another has won, the engine gets that one.
func (r *ProposalReconciler) swap(ctx context.Context, proposal *enginepb.Proposal) error {
	next := proposal.GetMap()
	status, err := r.engine.Status(ctx)
	if err != nil {
		return err
	}
	if r.batches(status, next) {
		return nil
	}
	stored, err := r.maps.get(ctx, status, next.GetId())
	if err != nil {
		return err
	}
	if r.read = &stored.Spec; r.batches(status, next) {
		return nil
	}
	judgement, err := r.engine.JudgeSwap(ctx, &enginepb.Swap{
		Stored: convert.EngineMap(&stored.Spec), Proposal: proposal, AfterFailure: r.failed.Has(next.GetId()),
	})
	if err != nil {
		return err
	}
	r.failed.Delete(next.GetId())
	switch judgement.GetVerdict() {
	case enginepb.Verdict_VERDICT_STORE:
	case enginepb.Verdict_VERDICT_WAIT:
		return nil
	case enginepb.Verdict_VERDICT_SUPERSEDED:
		return r.apply(ctx, stored)
	case enginepb.Verdict_VERDICT_API_BEHIND:
		r.onAPIBehind.Notify()
		return fmt.Errorf("the API is back at version %d", stored.Spec.Version)
	default:
		return fmt.Errorf("the API holds another version %d than this engine", stored.Spec.Version)
	}

	before, swapped := len(stored.Spec.Active), convert.WithEngineMap(stored, next)
	if !isOrdered(&stored.Spec, &swapped.Spec) {
		return errors.New("the order to roll back has been withdrawn")
	}
	noteHistory(&stored.Spec, &swapped.Spec, metav1.Now())
	if stored, err = r.servers.UpdateMap(ctx, swapped); err != nil {
		return err
	}
	r.swapped = time.Now()
	err = r.apply(ctx, stored)
	kind := corev1.EventTypeNormal
	if len(stored.Spec.Active) < before {
		kind = corev1.EventTypeWarning
	}
	r.maps.announce(ctx, stored, kind, "MapChanged", proposal.GetReason())
	return err
}

// batches is true while a proposal is held back, so that more changes can join it.
func (r *ProposalReconciler) batches(status *enginepb.Status, next *enginepb.ShardMap) bool {
	resyncing := slices.ContainsFunc(status.GetMaps(), func(m *enginepb.MapStatus) bool { return m.GetResyncing() > 0 })
	return resyncing && time.Since(r.swapped) < batchInterval && r.read != nil && canWait(r.read, next)
}

// apply sends the engine a stored map at once. The watch would bring it too, but may hang with its server.
func (r *ProposalReconciler) apply(ctx context.Context, stored *v1alpha1.ShardMap) error {
	_, err := r.engine.Apply(ctx, convert.AddMap(&enginepb.Catalog{}, &stored.Spec))
	r.onApplied.Notify()
	return err
}

// canWait is true if next follows stored, and only moves primaries or adds copies to shards that already take writes.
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
