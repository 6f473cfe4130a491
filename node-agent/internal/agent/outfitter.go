package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/pci"
)

// +kubebuilder:rbac:groups=orlop.io,resources=accelerators,verbs=get;list;create;delete
// +kubebuilder:rbac:groups=orlop.io,resources=accelerators/status,verbs=update

const reasonCompressing = "Compressing"

// outfitter gives the engine one card at a time, and writes the node's Accelerators.
type outfitter struct {
	*agent
	found   []pci.Card
	scanDue time.Time
	// What the objects were last made to follow.
	written []v1alpha1.AcceleratorStatus
}

func (o *outfitter) step(ctx context.Context) (time.Duration, error) {
	node := &v1alpha1.StorageNode{}
	if !o.synced.Load() || o.cache.Get(ctx, client.ObjectKey{Name: o.Node}, node) != nil {
		return idleInterval, nil
	}
	if time.Now().After(o.scanDue) {
		if o.scanDue, o.written = time.Now().Add(lazySurveyInterval), nil; o.DeviceRoot != "" {
			o.found = o.binder.bus().Cards()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	// It stays nil where no card is asked for, so none is offered.
	var status *enginepb.Status
	pause := lazySurveyInterval
	if o.Cards {
		status, _ = o.engine.Status(ctx) // The keeper deals with an engine that is away.
		pause = figuresInterval
	}
	cards := slices.Clone(o.found)
	if triedCard(status, "software") != nil {
		cards = append(cards, pci.Card{Type: v1alpha1.AcceleratorSoftware, Address: "software", Function: "software"})
	}

	statuses := []v1alpha1.AcceleratorStatus{}
	verdict := blockdev.Verdict{Reason: v1alpha1.ReasonNoCard, Message: fmt.Sprintf(
		"Node %q has no compression card that can be used, so its CPU compresses. \"kubectl get accelerators -o wide\" shows what was found.", o.Node)}
	for _, card := range cards {
		var obstacle error
		status, obstacle = o.offer(ctx, card, status)
		one := o.describe(card, status, obstacle)
		statuses = append(statuses, one)
		if health := meta.FindStatusCondition(one.Conditions, v1alpha1.ConditionHealthy); health != nil && (health.Reason != reasonSound || verdict.Reason == v1alpha1.ReasonNoCard) {
			verdict = blockdev.Verdict{Reason: health.Reason, Message: fmt.Sprintf("Node %q: %s", o.Node, health.Message)}
		}
	}
	if status.GetState() == enginepb.State_STATE_SERVING {
		o.acceleration.Store(&verdict)
	}
	if o.written != nil && slices.EqualFunc(statuses, o.written, isSameCard) {
		return pause, nil
	}
	err := o.write(ctx, node, statuses)
	if err == nil {
		o.written = statuses
	}
	return figuresInterval, err
}

func isSameCard(a, b v1alpha1.AcceleratorStatus) bool {
	return equality.Semantic.DeepEqual(following(a, b), a)
}

// following is the next status, with the times of the old one's conditions where those have not changed.
func following(old, next v1alpha1.AcceleratorStatus) v1alpha1.AcceleratorStatus {
	conditions := slices.Clone(next.Conditions)
	for i := range conditions {
		if before := meta.FindStatusCondition(old.Conditions, conditions[i].Type); before != nil && before.Status == conditions[i].Status {
			conditions[i].LastTransitionTime = before.LastTransitionTime
		}
	}
	next.Conditions = conditions
	return next
}

func triedCard(status *enginepb.Status, function string) *enginepb.CardStatus {
	for _, card := range status.GetCards() {
		if card.GetCard().GetAddress() == function {
			return card
		}
	}
	return nil
}

// offer has the engine try a card if it has none. An error says what stands in the way, as the rest of a sentence.
func (o *outfitter) offer(ctx context.Context, card pci.Card, status *enginepb.Status) (*enginepb.Status, error) {
	if card.Function == "" {
		return status, errors.New("it has no virtual function. Write 1 or more to its sriov_numvfs")
	}
	if status.GetState() != enginepb.State_STATE_SERVING || triedCard(status, card.Function) != nil ||
		slices.ContainsFunc(status.GetCards(), func(other *enginepb.CardStatus) bool { return other.GetFailure() == "" }) {
		return status, nil
	}
	if card.NeedsVFIO() {
		if err := o.binder.bus().Check(card.Function); err != nil {
			return status, err
		}
		if err := o.binder.take(card.Function, binding{Address: card.Function}); err != nil {
			return status, err
		}
	}
	kind := enginepb.CardKind(enginepb.CardKind_value["CARD_KIND_"+strings.ToUpper(string(card.Type))])
	answer, err := o.engine.UseCard(ctx, &enginepb.Card{Address: card.Function, Kind: kind})
	if err != nil {
		return status, err
	}
	return answer, nil
}

func (o *outfitter) describe(card pci.Card, engine *enginepb.Status, obstacle error) v1alpha1.AcceleratorStatus {
	tried := triedCard(engine, card.Function)
	status := v1alpha1.AcceleratorStatus{
		Node: o.Node, Type: card.Type, Address: card.Address, Function: card.Function,
		Blocks: int64(tried.GetBlocks()), CompressedBytes: int64(tried.GetCompressedBytes()), Errors: int64(tried.GetErrors()),
	}
	set := func(kind, reason, format string, args ...any) {
		v1alpha1.SetCondition(&status.Conditions, 0, kind, reason == reasonCompressing || reason == reasonSound, reason,
			fmt.Sprintf("The %s card at %s ", card.Type, card.Address)+fmt.Sprintf(format, args...))
	}
	const remedy = "Nothing is lost, because the CPU does that work. Check the card, and delete the node's orlop-node-agent pod to start afresh."
	switch {
	case tried.GetFailure() != "":
		set(v1alpha1.ConditionInUse, "Failed", "is not used, because %s.", tried.GetFailure())
		set(v1alpha1.ConditionHealthy, "CardFailed", "is not used, because %s. %s", tried.GetFailure(), remedy)
	case tried.GetErrors() > 0:
		set(v1alpha1.ConditionInUse, reasonCompressing, "compresses dense writes.")
		set(v1alpha1.ConditionHealthy, "CardErrors", "has failed some blocks. %s", remedy)
	case tried != nil:
		set(v1alpha1.ConditionInUse, reasonCompressing, "compresses dense writes.")
		set(v1alpha1.ConditionHealthy, reasonSound, "has given no error.")
	case obstacle != nil:
		set(v1alpha1.ConditionInUse, "Unusable", "cannot be used, because %s.", strings.TrimSuffix(obstacle.Error(), "."))
	case !o.Cards:
		set(v1alpha1.ConditionInUse, "Off", "is not used, because the StorageCluster's spec.accelerator is off.")
	default:
		set(v1alpha1.ConditionInUse, "Standby", "waits until the engine serves and has no other.")
	}
	return status
}

func (o *outfitter) write(ctx context.Context, node *v1alpha1.StorageNode, statuses []v1alpha1.AcceleratorStatus) error {
	var list v1alpha1.AcceleratorList
	if err := o.api.List(ctx, &list, client.MatchingFields{"status.node": node.Name}); err != nil {
		return err
	}
	names := make([]string, len(statuses))
	for i := range statuses {
		names[i] = objectName(node.Name, statuses[i].Address)
	}
	return follow(ctx, o.api, node, list.Items, names, func(i int, object *v1alpha1.Accelerator) bool {
		old := object.Status
		object.Status = following(old, statuses[i])
		return !equality.Semantic.DeepEqual(old, object.Status)
	})
}
