// Package words says figures and verdicts in the same way in the terminal and on a page.
package words

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"k8s.io/apimachinery/pkg/util/duration"

	"orlop.io/orlop/internal/view"
)

// Size is in binary units.
func Size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// Throughput takes bytes a second.
func Throughput(bytes float64) string { return Size(int64(bytes)) + "/s" }

// Number is rounded to a whole one.
func Number(value float64) string { return humanize.Comma(int64(value + 0.5)) }

// Latency takes seconds. 0 stands for no I/O.
func Latency(seconds float64) string {
	switch {
	case seconds == 0:
		return "-"
	case seconds < 1e-3:
		return fmt.Sprintf("%.0f µs", seconds*1e6)
	case seconds < 1:
		return fmt.Sprintf("%.1f ms", seconds*1e3)
	}
	return fmt.Sprintf("%.1f s", seconds)
}

// Counted adds an s for any count but one.
func Counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%s %ss", Number(float64(count)), noun)
}

// Copies names a replication factor.
func Copies(count int) string {
	if count == 1 {
		return "1 copy"
	}
	return fmt.Sprintf("%d copies", count)
}

// Outlook says what further failures would do.
func Outlook(margin view.Margin) string {
	writes, data := "Writes wait now.", "One more failed node can lose data."
	if margin.WithWrites == 0 {
		writes = "One more failed node can make writes wait."
	} else if margin.WithWrites > 0 {
		writes = fmt.Sprintf("Writes go on if %s.", failing(margin.WithWrites))
	}
	if margin.WithData < 0 {
		return "Some data has no copy that is up."
	} else if margin.WithData > 0 {
		data = fmt.Sprintf("No data is lost if %s.", failing(margin.WithData))
	}
	return writes + " " + data
}

func failing(nodes int) string {
	if nodes == 1 {
		return "1 more node fails"
	}
	return fmt.Sprintf("%d more nodes fail", nodes)
}

// Forecast says when the pool fills, and from what that follows.
func Forecast(forecast *view.Forecast) string {
	return fmt.Sprintf("in %s, at the rate of the last %s",
		duration.HumanDuration(max(0, time.Until(forecast.FullAt))), duration.HumanDuration(time.Since(forecast.Since)))
}
