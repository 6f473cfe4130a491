package agent

import (
	"context"
	"time"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// scrubOrder is nil if the engine needs none. The engine keeps when its last scrub began, as that one's number.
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

func (a *agent) scrub(ctx context.Context, cluster *v1alpha1.StorageCluster, status *enginepb.Status) error {
	order := scrubOrder(&cluster.Spec.Scrub, status.GetScrub(), time.Now())
	if order == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	_, err := a.engine.Scrub(ctx, order)
	return err
}
