package main

import (
	"crypto/sha256"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// watchDrift runs a fixed CPU loop ten times a second, which takes under a hundredth of a core. Its stop gives the
// loop's speed in each second, as a share of the median.
func watchDrift() (stop func() []float64) {
	stopped, result := make(chan struct{}), make(chan []float64)
	go func() {
		runtime.LockOSThread()
		ticker, data := time.NewTicker(100*time.Millisecond), make([]byte, 512<<10)
		defer ticker.Stop()
		var times []float64
		for {
			select {
			case <-stopped:
				result <- speeds(times)
				return
			case <-ticker.C:
				began := threadSeconds()
				data[0] = sha256.Sum256(data)[0]
				times = append(times, threadSeconds()-began)
			}
		}
	}()
	return func() []float64 {
		close(stopped)
		return <-result
	}
}

// threadSeconds leaves out the time in which the engines had the CPU.
func threadSeconds() float64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now)
	return time.Duration(now.Nano()).Seconds()
}

func speeds(times []float64) (shares []float64) {
	for second := range slices.Chunk(times, 10) {
		shares = append(shares, median(times)/median(second))
	}
	return shares
}
