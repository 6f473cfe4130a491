package catalog

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

func TestWhenAScrubBegins(t *testing.T) {
	const rate, hour = 1000, 3600_000
	for name, c := range map[string]struct {
		off bool
		// In hours. It is now 100, and the interval is 10.
		at, began     uint64
		percent       uint32
		rate          uint64
		begins, sends bool
		wantRate      uint64
	}{
		"a new store":                    {percent: 100, begins: true, sends: true, wantRate: rate},
		"not due":                        {began: 91, percent: 100, rate: rate},
		"due":                            {began: 90, percent: 100, rate: rate, begins: true, sends: true, wantRate: rate},
		"due, but the last is under way": {began: 50, percent: 99, rate: rate},
		"a restarted engine":             {began: 95, percent: 40, sends: true, wantRate: rate},
		"turned off half way":            {off: true, began: 95, percent: 40, rate: rate, sends: true},
		"off":                            {off: true, percent: 100},
		"asked for, though off":          {off: true, at: 99, began: 95, percent: 100, begins: true, sends: true, wantRate: rate},
		"that one goes on":               {off: true, at: 99, began: 99, percent: 40, rate: rate},
		"the clock was ahead":            {began: 9000, percent: 100, rate: rate, begins: true, sends: true, wantRate: rate},
		"ahead, and under way":           {began: 9000, percent: 40, rate: rate},
		"ahead, and asked for":           {off: true, at: 99, began: 9000, percent: 100, begins: true, sends: true, wantRate: rate},
		"ahead, and off":                 {off: true, began: 9000, percent: 100},
		"just begun and ended":           {at: 99, began: 100, percent: 100, rate: rate},
		"asked for later":                {at: 101, began: 95, percent: 100, rate: rate},
	} {
		spec := &v1alpha1.Scrub{Enabled: new(!c.off), Interval: &metav1.Duration{Duration: 10 * time.Hour}, Rate: resource.NewQuantity(rate, resource.DecimalSI)}
		if c.at > 0 {
			spec.At = new(metav1.NewTime(time.UnixMilli(int64(c.at * hour))))
		}
		order := scrubOrder(spec, &enginepb.ScrubStatus{Number: c.began * hour, Percent: c.percent, BytesPerSecond: c.rate}, nil, time.UnixMilli(100*hour))
		require.Equal(t, c.sends, order != nil, name)
		require.Equal(t, c.begins, order.GetNumber() == 100*hour, name)
		require.Equal(t, c.begins, order.GetNumber() != 0, "%s: an old number would begin a scrub too", name)
		require.Equal(t, c.wantRate, order.GetBytesPerSecond(), name)
	}
}

func TestAScrubIsPacedToItsInterval(t *testing.T) {
	const week = 168 * time.Hour
	order := func(rate string, interval time.Duration, stored, present uint64) *enginepb.Scrub {
		spec := &v1alpha1.Scrub{Enabled: new(true), Interval: &metav1.Duration{Duration: interval}, Rate: new(resource.MustParse(rate))}
		return scrubOrder(spec, &enginepb.ScrubStatus{Percent: 40, BytesPerSecond: present}, &enginepb.PoolStatus{StoredBytes: stored}, time.Now())
	}
	for _, stored := range []uint64{0, 1e12} {
		require.EqualValues(t, 32<<20, order("32Mi", week, stored, 0).GetBytesPerSecond(), "a small node keeps the default")
	}
	for _, interval := range []time.Duration{time.Hour, 24 * time.Hour, week} {
		for _, stored := range []uint64{6e12, 32e12, 500e12} {
			share := float64(stored) / float64(order("32Mi", interval, stored, 0).GetBytesPerSecond()) / interval.Seconds()
			require.True(t, share > 0.125 && share <= 0.25, "%d bytes take %f of %s", stored, share, interval)
		}
	}
	require.EqualValues(t, 30<<20, order("30Mi", week, 32e12, 0).GetBytesPerSecond(), "a user's rate is a limit")
	require.Nil(t, order("32Mi", week, 32e12+1e9, order("32Mi", week, 32e12, 0).GetBytesPerSecond()), "a few writes change nothing")
}
