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
// milliseconds, so the engine's status tells when the next is due.
func scrubOrder(spec *v1alpha1.Scrub, status *enginepb.ScrubStatus, pool *enginepb.PoolStatus, now time.Time) *enginepb.Scrub {
	order := &enginepb.Scrub{Number: status.GetNumber()}
	began := time.UnixMilli(int64(order.GetNumber()))
	asked := spec.At != nil && began.Before(spec.At.Time) && !now.Before(spec.At.Time)
	// A scrub that was asked for runs to its end, also where scheduled ones are off.
	if *spec.Enabled || asked || spec.At != nil && !began.Before(spec.At.Time) {
		order.BytesPerSecond = scrubRate(spec, pool)
	}
	if status.GetPercent() == 100 && (asked || *spec.Enabled && now.Sub(began) >= spec.Interval.Duration) {
		order.Number = uint64(now.UnixMilli())
	}
	if order.GetNumber() == status.GetNumber() && order.GetBytesPerSecond() == status.GetBytesPerSecond() {
		return nil
	}
	return order
}
