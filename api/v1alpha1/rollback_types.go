package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConditionRolledBack is on a Volume or a Snapshot that a rollback may have changed.
const ConditionRolledBack = "RolledBack"

// The lengths of a ShardMap's lists, which drop their oldest entries.
const (
	MaxDepartures = 256
	MaxRollbacks  = 16
)

// OutageID names one loss of every in-sync copy of some shards. No later loss has the same one.
//
// +kubebuilder:validation:MaxLength=15
// +kubebuilder:validation:XValidation:rule="self.matches('^outage-[0-9a-f]{8}$')",message="an outage's id is like outage-3f9a1c2e; the Ready condition gives it while shards have no in-sync copy that is up"
type OutageID string

// RollbackOrder lets shards go on from the newest copy that is left.
type RollbackOrder struct {
	Outage OutageID `json:"outage"`
	// When the operator found the shards lost.
	LostAt metav1.Time `json:"lostAt"`
	// For each shard, the epoch in which its copies were lost, or 0. The order does not hold in any other.
	// +kubebuilder:validation:MaxItems=1024
	// +listType=atomic
	Epochs []int32 `json:"epochs"`
	// The stores that are up, and compare their copies.
	// +kubebuilder:validation:MaxItems=512
	// +listType=atomic
	Survivors []ID `json:"survivors"`
}

// Departure is an eviction that has left a store with older copies.
type Departure struct {
	Store ID `json:"store"`
	// The copies have what was acknowledged before this.
	At metav1.Time `json:"at"`
	// The shards that it has not caught up on since.
	// +kubebuilder:validation:MaxItems=1024
	// +listType=atomic
	Shards []int32 `json:"shards"`
}

// Rollback is what an order has done.
type Rollback struct {
	Outage OutageID `json:"outage"`
	// When it began.
	At metav1.Time `json:"at"`
	// How many shards went on from an older copy.
	Shards int32 `json:"shards"`
	// The time of the oldest of those copies whose time is known.
	// +optional
	To metav1.Time `json:"to,omitzero"`
	// How many of the shards went on from a copy of unknown age, or from none.
	// +optional
	Undated int32 `json:"undated,omitempty"`
}

// Add counts a shard that goes on from a copy of that time, which is zero if it is not known.
func (r *Rollback) Add(to metav1.Time) {
	r.Shards++
	if to.IsZero() {
		r.Undated++
	} else if r.To.IsZero() || to.Before(&r.To) {
		r.To = to
	}
}

// CopyTime is when the newest of these stores' copies of a shard fell behind, or zero if that is not known.
func (s *ShardMapSpec) CopyTime(shard int, stores ...ID) (newest metav1.Time) {
	for _, departure := range s.Departures {
		if slices.Contains(stores, departure.Store) && slices.Contains(departure.Shards, int32(shard)) && newest.Before(&departure.At) {
			newest = departure.At
		}
	}
	return newest
}
