package hardware

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
	"orlop.io/orlop/node-agent/internal/pci"
)

// +kubebuilder:rbac:groups=orlop.io,resources=accelerators,verbs=get;list;create;delete
// +kubebuilder:rbac:groups=orlop.io,resources=accelerators/status,verbs=update

const (
	cardScanInterval = time.Minute
	// How often a card's counters are read.
	cardPollInterval = 5 * time.Second
)

// AcceleratorReconciler gives the engine one compression card at a time, and writes the node's Accelerators.
type AcceleratorReconciler struct {
	cfg    config.Config
	api    kube.API
	engine *engineclient.Client
	binder *Binder

	found   []pci.Card
	scanDue time.Time
	// The statuses that were last written. Nil forces a comparison with the API.
	written []v1alpha1.AcceleratorStatus

	verdict atomic.Pointer[blockdev.Verdict]
}

// NewAcceleratorReconciler does no I/O.
func NewAcceleratorReconciler(cfg config.Config, api kube.API, engine *engineclient.Client, binder *Binder) *AcceleratorReconciler {
	return &AcceleratorReconciler{cfg: cfg, api: api, engine: engine, binder: binder}
}

// SetupWithManager adds the controller.
func (r *AcceleratorReconciler) SetupWithManager(mgr manager.Manager) error {
	return job.Add(mgr, job.Job{Name: "accelerators", Reconciler: r, Retry: cardPollInterval})
}

// Verdict is for the node's Accelerated condition. It is nil until the engine serves, and where no card is asked for.
func (r *AcceleratorReconciler) Verdict() *blockdev.Verdict { return r.verdict.Load() }

// Reconcile waits for the StorageNode, which owns the Accelerators.
func (r *AcceleratorReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	node, err := r.api.Cache.StorageNode(ctx)
	if err != nil {
		return reconcile.Result{RequeueAfter: time.Second}, nil
	}
	if time.Now().After(r.scanDue) {
		if r.scanDue, r.written = time.Now().Add(cardScanInterval), nil; r.cfg.DeviceRoot != "" {
			r.found = pci.Bus(r.cfg.DeviceRoot).Cards()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, engineclient.Timeout)
	defer cancel()
	// The status stays nil where no card is asked for, so that none is offered.
	var status *enginepb.Status
	pause := cardScanInterval
	if r.cfg.Cards {
		status, _ = r.engine.Status(ctx) // The store's controller deals with an engine that is down.
		pause = cardPollInterval
	}
	cards := slices.Clone(r.found)
	if triedCard(status, "software") != nil {
		cards = append(cards, pci.Card{Type: v1alpha1.AcceleratorSoftware, Address: "software", Function: "software"})
	}

	statuses := []v1alpha1.AcceleratorStatus{}
	for _, card := range cards {
		var obstacle error
		status, obstacle = r.offer(ctx, card, status)
		statuses = append(statuses, cardStatus(r.cfg, card, status, obstacle))
	}
	if status.GetState() == enginepb.State_STATE_SERVING {
		r.verdict.Store(new(nodeVerdict(r.cfg.Node, statuses)))
	}
	if r.written != nil && slices.EqualFunc(statuses, r.written, isSameCard) {
		return reconcile.Result{RequeueAfter: pause}, nil
	}
	if err = r.write(ctx, node, statuses); err != nil {
		return reconcile.Result{}, err
	}
	r.written = statuses
	return reconcile.Result{RequeueAfter: cardPollInterval}, nil
}

// offer has the engine try a card if it has none. An error completes the sentence "It cannot be used, because".
func (r *AcceleratorReconciler) offer(ctx context.Context, card pci.Card, status *enginepb.Status) (*enginepb.Status, error) {
	if card.Function == "" {
		return status, errors.New("it has no virtual function. Write 1 or more to its sriov_numvfs")
	}
	if status.GetState() != enginepb.State_STATE_SERVING || triedCard(status, card.Function) != nil ||
		slices.ContainsFunc(status.GetCards(), func(other *enginepb.CardStatus) bool { return other.GetFailure() == "" }) {
		return status, nil
	}
	if card.NeedsVFIO() {
		if err := pci.Bus(r.cfg.DeviceRoot).Check(card.Function); err != nil {
			return status, err
		}
		if err := r.binder.take(card.Function, binding{Address: card.Function}); err != nil {
			return status, err
		}
	}
	kind := enginepb.CardKind(enginepb.CardKind_value["CARD_KIND_"+strings.ToUpper(string(card.Type))])
	answer, err := r.engine.UseCard(ctx, &enginepb.Card{Address: card.Function, Kind: kind})
	if err != nil {
		return status, err
	}
	return answer, nil
}

func (r *AcceleratorReconciler) write(ctx context.Context, node *v1alpha1.StorageNode, statuses []v1alpha1.AcceleratorStatus) error {
	var list v1alpha1.AcceleratorList
	if err := r.api.Client.List(ctx, &list, client.MatchingFields{"status.node": node.Name}); err != nil {
		return err
	}
	names := make([]string, len(statuses))
	for i := range statuses {
		names[i] = kube.ObjectName(node.Name, statuses[i].Address)
	}
	return kube.SyncOwned(ctx, r.api.Client, node, list.Items, names, func(i int, object *v1alpha1.Accelerator) bool {
		old := object.Status
		object.Status = keepTransitionTimes(old, statuses[i])
		return !equality.Semantic.DeepEqual(old, object.Status)
	})
}
