package catalog

import (
	"time"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// scrubOrder is nil if the engine needs none. A scrub's number is the time when it began, in
// milliseconds, so the engine's status tells when the next is due.
func scrubOrder(spec *v1alpha1.Scrub, status *enginepb.ScrubStatus, now time.Time) *enginepb.Scrub {
	order := &enginepb.Scrub{Number: status.GetNumber()}
	began := time.UnixMilli(int64(order.GetNumber()))
	asked := spec.At != nil && began.Before(spec.At.Time) && !now.Before(spec.At.Time)
	// A scrub that was asked for runs to its end, also where scheduled ones are off.
	if *spec.Enabled || asked || spec.At != nil && !began.Before(spec.At.Time) {
		order.BytesPerSecond = uint64(spec.Rate.Value())
	}
	if status.GetPercent() == 100 && (asked || *spec.Enabled && now.Sub(began) >= spec.Interval.Duration) {
		order.Number = uint64(now.UnixMilli())
	}
	if order.GetNumber() == status.GetNumber() && order.GetBytesPerSecond() == status.GetBytesPerSecond() {
		return nil
	}
	return order
}
