// Package words says figures and verdicts in the same way in the terminal and on a page.
package words

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"k8s.io/apimachinery/pkg/util/duration"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/view"
)

// Unknown stands in for a figure of which there is no evidence.
const Unknown = "unknown"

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
func Outlook(margin view.Margin, refusesWrites bool) string {
	writes, data := "Writes wait now.", "One more failed node can lose data."
	if margin.WithWrites >= 0 && refusesWrites {
		writes = "Some writes fail now, for lack of room."
	} else if margin.WithWrites == 0 {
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
func Forecast(forecast *view.Forecast, now time.Time) string {
	return fmt.Sprintf("in %s, at the rate of the last %s",
		duration.HumanDuration(max(0, forecast.FullAt.Sub(now))), duration.HumanDuration(now.Sub(forecast.Since)))
}

// Ago is an age.
func Ago(at, now time.Time) string {
	if at.IsZero() {
		return "never"
	}
	return duration.HumanDuration(max(0, now.Sub(at))) + " ago"
}

// Aged follows figures that have been stale since some time. It is empty for the zero time.
func Aged(since, now time.Time) string {
	if since.IsZero() {
		return ""
	}
	return " (" + Ago(since, now) + ")"
}

// Measured is one of a content's figures.
func Measured(bytes *int64, content view.Content, now time.Time) string {
	if bytes == nil {
		return Unknown
	} else if content.Sampled {
		return "~" + Size(*bytes) + Aged(content.StaleSince, now)
	}
	return Size(*bytes) + Aged(content.StaleSince, now)
}

// Share says how many of the copies or paths that something should have are usable.
func Share(state view.State, usable, planned int) string {
	if planned == 0 {
		return "-"
	} else if state == view.Unknown {
		return fmt.Sprintf("?/%d", planned)
	}
	return fmt.Sprintf("%d/%d", usable, planned)
}

// Paths also says when a host uses only some of them.
func Paths(volume view.Volume) string {
	text := Share(volume.State, volume.Paths, volume.PlannedPaths)
	if volume.Connections > 0 && volume.Connections < volume.Paths && volume.State != view.Unknown {
		text += fmt.Sprintf(" (%d connected)", volume.Connections)
	}
	return text
}

// Nodes says how many are up.
func Nodes(status view.Status) string {
	if status.NodesUnknown == 0 {
		return fmt.Sprintf("%d of %d up", status.NodesUp, status.Nodes)
	}
	return fmt.Sprintf("%d of %d unknown", status.NodesUnknown, status.Nodes)
}

// Writable says what more fits.
func Writable(space *view.Space) string {
	if space.WritableBytes == nil {
		return Unknown
	}
	return Size(*space.WritableBytes)
}

// Tolerance says what the loss of zones, or of other failure domains, would do.
func Tolerance(t v1alpha1.Tolerance) string {
	lost := func(count int32) string {
		if t.Of == "zone" {
			return Counted(int(count), "zone")
		}
		return Counted(int(count), "domain") + " of " + t.Of
	}
	writes, data := "The loss of "+lost(1)+" can make writes wait.", "The loss of "+lost(1)+" can lose data."
	if t.Writes > 0 {
		writes = "Writes survive the loss of " + lost(t.Writes) + "."
	}
	if t.Data > 0 {
		data = "Data survives the loss of " + lost(t.Data) + "."
	}
	return writes + " " + data
}
