package v1alpha1

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SetCondition sets a condition, and keeps its time when its truth stays the same.
func SetCondition(conditions *[]metav1.Condition, generation int64, kind string, truth bool, reason, message string) {
	status := metav1.ConditionFalse
	if truth {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: shorten(message, 32768), ObservedGeneration: generation,
	})
}

// JoinMessages makes one condition's message of many, and counts those past the first ten.
func JoinMessages(messages []string) string {
	const most = 10
	if len(messages) > most {
		return fmt.Sprintf("%s And %d more.", strings.Join(messages[:most], " "), len(messages)-most)
	}
	return strings.Join(messages, " ")
}

// EventNote cuts a message to what the API server admits in an event.
func EventNote(message string) string { return shorten(message, 1024) }

func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}

// OwnedBy makes an object go when its owner goes. It does not block the owner's deletion.
func OwnedBy(kind string, owner metav1.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{{
		APIVersion: GroupVersion.String(), Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true),
	}}
}

func precedes(a, b metav1.Object, aInUse, bInUse bool) bool {
	if aInUse != bInUse {
		return aInUse
	}
	if order := a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time); order != 0 {
		return order < 0
	}
	return a.GetName() < b.GetName()
}
