package hardware

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/pci"
)

const (
	// ReasonSound is the reason of a Healthy condition that is true, for a card or a drive.
	ReasonSound       = "Sound"
	reasonCompressing = "Compressing"
)

// cardStatus is a card's Accelerator status. obstacle is why the card could not be offered to the engine.
func cardStatus(cfg config.Config, card pci.Card, engine *enginepb.Status, obstacle error) v1alpha1.AcceleratorStatus {
	tried := triedCard(engine, card.Function)
	status := v1alpha1.AcceleratorStatus{
		Node: cfg.Node, Type: card.Type, Address: card.Address, Function: card.Function,
		Blocks: int64(tried.GetBlocks()), CompressedBytes: int64(tried.GetCompressedBytes()), Errors: int64(tried.GetErrors()),
	}
	set := func(kind, reason, format string, args ...any) {
		v1alpha1.SetCondition(&status.Conditions, 0, kind, reason == reasonCompressing || reason == ReasonSound, reason,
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
		set(v1alpha1.ConditionHealthy, ReasonSound, "has given no error.")
	case obstacle != nil:
		set(v1alpha1.ConditionInUse, "Unusable", "cannot be used, because %s.", strings.TrimSuffix(obstacle.Error(), "."))
	case !cfg.Cards:
		set(v1alpha1.ConditionInUse, "Off", "is not used, because the StorageCluster's spec.accelerator is off.")
	default:
		set(v1alpha1.ConditionInUse, "Standby", "waits until the engine serves and has no other.")
	}
	return status
}

// nodeVerdict sums up a node's cards. A card with a fault outranks a sound one.
func nodeVerdict(node string, cards []v1alpha1.AcceleratorStatus) blockdev.Verdict {
	verdict := blockdev.Verdict{Reason: v1alpha1.ReasonNoCard, Message: fmt.Sprintf(
		"Node %q has no compression card that can be used, so its CPU compresses. \"kubectl get accelerators -o wide\" shows what was found.", node)}
	for _, card := range cards {
		health := meta.FindStatusCondition(card.Conditions, v1alpha1.ConditionHealthy)
		if health != nil && (health.Reason != ReasonSound || verdict.Reason == v1alpha1.ReasonNoCard) {
			verdict = blockdev.Verdict{Reason: health.Reason, Message: fmt.Sprintf("Node %q: %s", node, health.Message)}
		}
	}
	return verdict
}

func isSameCard(a, b v1alpha1.AcceleratorStatus) bool {
	return equality.Semantic.DeepEqual(keepTransitionTimes(a, b), a)
}

// keepTransitionTimes returns next, with the old time on each condition whose truth has not changed.
func keepTransitionTimes(old, next v1alpha1.AcceleratorStatus) v1alpha1.AcceleratorStatus {
	conditions := slices.Clone(next.Conditions)
	for i := range conditions {
		if before := meta.FindStatusCondition(old.Conditions, conditions[i].Type); before != nil && before.Status == conditions[i].Status {
			conditions[i].LastTransitionTime = before.LastTransitionTime
		}
	}
	next.Conditions = conditions
	return next
}

// triedCard is nil for a card that the engine has not been offered.
func triedCard(status *enginepb.Status, function string) *enginepb.CardStatus {
	for _, card := range status.GetCards() {
		if card.GetCard().GetAddress() == function {
			return card
		}
	}
	return nil
}
