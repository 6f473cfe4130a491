package membership

import "time"

const (
	// How long a minority's proposal waits, so that a majority that was also cut off from the API swaps first.
	loneWait = 5 * time.Second
	// A longer time between two of the API's answers starts that wait again.
	loneGap = 2 * time.Second
)

// minorityWait times a lone proposal: one from an engine that hears under half of the active stores.
// Only time in which the API answers counts, because only then could the majority have swapped.
type minorityWait struct {
	version      uint64
	since, heard time.Time
}

// hear notes an answer from the API, while this version was proposed.
func (w minorityWait) hear(version uint64, now time.Time) minorityWait {
	if w.version != version || now.Sub(w.heard) > loneGap {
		w.version, w.since = version, now
	}
	w.heard = now
	return w
}

func (w minorityWait) over() bool { return w.heard.Sub(w.since) >= loneWait }
