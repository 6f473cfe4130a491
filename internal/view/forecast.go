package view

import (
	"slices"
	"time"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	longestLookBack  = 14 * 24 * time.Hour
	shortestLookBack = 20 * time.Second
	farthestForecast = 10 * 365 * 24 * time.Hour
	forecastPoints   = 32
	// A trend is trusted for this many times as long as it has been seen, until it has been seen through a week's rhythm.
	reach, wholeCycle = 12, 7 * 24 * time.Hour
)

// Forecast says when the fullest node will have no room.
type Forecast struct {
	FullAt time.Time `json:"fullAt"`
	// It goes by the growth since then.
	Since time.Time `json:"since"`
}

// Forecast is nil without growth, or with too short a history to look that far. It takes the median of the rates between
// all pairs of evenly spaced times, so that one import or one delete does not count as a trend.
func (c *Cluster) Forecast(now time.Time) *Forecast {
	usage, history := c.Status.Usage, c.Status.History
	if usage == nil || len(history) == 0 {
		return nil
	}
	span := min(now.Sub(history[0].At.Time), longestLookBack)
	if span < shortestLookBack {
		return nil
	}
	var levels, rates []float64
	step := span / (forecastPoints - 1)
	for i := range forecastPoints {
		level := levelAt(history, usage.FullestPPM, now.Add(-span+step*time.Duration(i)), now)
		for j, earlier := range levels {
			rates = append(rates, (level-earlier)/(step.Seconds()*float64(i-j)))
		}
		levels = append(levels, level)
	}
	slices.Sort(rates)
	rate := rates[len(rates)/2]
	seconds := float64(1e6-usage.FullestPPM) / rate
	if rate <= 0 || seconds > farthestForecast.Seconds() || span < wholeCycle && seconds > reach*span.Seconds() {
		return nil
	}
	return &Forecast{FullAt: now.Add(time.Duration(seconds) * time.Second), Since: now.Add(-span)}
}

// levelAt draws straight lines through the history, and on to the latest value.
func levelAt(history []v1alpha1.Fill, latest int32, at, now time.Time) float64 {
	next := slices.IndexFunc(history, func(fill v1alpha1.Fill) bool { return fill.At.After(at) })
	from, to, end := history[len(history)-1], latest, now
	if next >= 0 {
		from, to, end = history[max(next-1, 0)], history[next].PPM, history[next].At.Time
	}
	if !end.After(from.At.Time) {
		return float64(to)
	}
	return float64(from.PPM) + float64(to-from.PPM)*at.Sub(from.At.Time).Seconds()/end.Sub(from.At.Time).Seconds()
}
