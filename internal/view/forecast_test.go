package view

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

func TestForecast(t *testing.T) {
	start := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	// A sample every four hours for ten days.
	after := func(idle time.Duration, level func(hours int32) int32) (days float64) {
		c := &Cluster{}
		for hours := int32(0); hours <= 240; hours += 4 {
			c.Status.History = append(c.Status.History, v1alpha1.Fill{At: metav1.NewTime(start.Add(time.Duration(hours) * time.Hour)), PPM: level(hours)})
		}
		c.Status.Usage = &v1alpha1.ClusterUsage{FullestPPM: level(240)}
		now := start.Add(240*time.Hour + idle)
		if forecast := c.Forecast(now); forecast != nil {
			return forecast.FullAt.Sub(now).Hours() / 24
		}
		return -1
	}
	steady := func(hours int32) int32 { return 1000 * hours }
	require.InEpsilon(t, 760.0/24, after(0, steady), 0.001)
	require.InEpsilon(t, 760.0/24, after(0, func(hours int32) int32 { return hours / 24 * 24_000 }), 0.1, "a batch each night")
	require.InEpsilon(t, 460.0/24, after(0, func(hours int32) int32 { return steady(hours) + 300_000*min(hours/12, 1) }), 0.1, "an import at the start")
	require.EqualValues(t, -1, after(0, func(hours int32) int32 { return 300_000 * min(hours/12, 1) }), "only that import")
	require.EqualValues(t, -1, after(0, func(hours int32) int32 { return 500_000 - steady(hours) }))
	require.EqualValues(t, -1, after(12*24*time.Hour, steady), "growth that has stopped")
	require.Nil(t, (&Cluster{}).Forecast(start))
}

func TestAForecastLooksOnlyAsFarAsItsHistoryBears(t *testing.T) {
	start := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	grown := func(ppm int32, span time.Duration) *Forecast {
		c := &Cluster{}
		c.Status.History, c.Status.Usage = []v1alpha1.Fill{{At: metav1.NewTime(start)}}, &v1alpha1.ClusterUsage{FullestPPM: ppm}
		return c.Forecast(start.Add(span))
	}
	require.Nil(t, grown(40_000, 15*time.Minute), "the first import")
	require.WithinDuration(t, start.Add(30*time.Minute), grown(500_000, 15*time.Minute).FullAt, time.Second, "a runaway")
	require.WithinDuration(t, start.Add(200*24*time.Hour), grown(40_000, 8*24*time.Hour).FullAt, time.Minute, "slow and long")
}
