package catalog

import (
	"math"
	"time"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

const (
	// The CRD's default.
	defaultScrubRate = 32 << 20
	// A scrub is paced to take a quarter of its interval. The rest is for comparing copies, restarts and busy drives.
	scrubsPerInterval = 4
	// A scrub that began further in the future than this was numbered by a wrong clock.
	clockSlack = time.Minute
)

// scrubRate keeps any rate but the default. It raises that in whole multiples, so that few writes change the order.
func scrubRate(spec *v1alpha1.Scrub, pool *enginepb.PoolStatus) uint64 {
	if rate := spec.Rate.Value(); rate != defaultScrubRate {
		return uint64(rate)
	}
	needed := float64(pool.GetStoredBytes()+pool.GetMetadataBytes()) * scrubsPerInterval / spec.Interval.Seconds()
	return uint64(max(1, math.Ceil(needed/defaultScrubRate))) * defaultScrubRate
}

// scrubOrder is nil if the engine needs none. A scrub's number is the time when it began, in
// milliseconds, so the engine's status tells when the next is due. An order that only sets the
// rate has no number, because the engine begins a scrub for any that is not its last.
func scrubOrder(spec *v1alpha1.Scrub, status *enginepb.ScrubStatus, pool *enginepb.PoolStatus, now time.Time) *enginepb.Scrub {
	order := &enginepb.Scrub{}
	began := time.UnixMilli(int64(status.GetNumber()))
	if began.Sub(now) > clockSlack {
		began = time.UnixMilli(0)
	}
	asked := spec.At != nil && began.Before(spec.At.Time) && !now.Before(spec.At.Time)
	// A scrub that was asked for runs to its end, also where scheduled ones are off.
	if *spec.Enabled || asked || spec.At != nil && !began.Before(spec.At.Time) {
		order.BytesPerSecond = scrubRate(spec, pool)
	}
	if status.GetPercent() == 100 && (asked || *spec.Enabled && now.Sub(began) >= spec.Interval.Duration) {
		order.Number = uint64(now.UnixMilli())
	}
	if order.GetNumber() == 0 && order.GetBytesPerSecond() == status.GetBytesPerSecond() {
		return nil
	}
	return order
}
