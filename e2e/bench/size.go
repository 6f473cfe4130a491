package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// engineMemory is the local cluster's.
const engineMemory = 1 << 30

type footprint struct {
	GiB        int     `json:"gib"`
	PeakMemory uint64  `json:"peakMemoryBytes"`
	IOPS       float64 `json:"iops"`
	CPU        float64 `json:"cpuMicrosecondsForEachIo"`
	Restart    float64 `json:"restartSeconds"`
}

// size compares one node that holds 20 GiB of unique data with one that holds 2.
func (b *bench) size(ctx context.Context) error {
	both := []footprint{{GiB: 2}, {GiB: 20}}
	for i := range both {
		f := &both[i]
		progress("Writing %d GiB", f.GiB)
		if err := b.withCluster(ctx, []string{"--nodes", "1", "--cache", "512Mi", "--capacity", "15Gi"}, func() error {
			return b.footprint(ctx, f)
		}); err != nil {
			return err
		}
	}
	fmt.Println("\n| Data | Peak memory | IOPS | CPU for each I/O | Restart |\n|---|---|---|---|---|")
	for _, f := range both {
		fmt.Printf("| %d GiB | %d MiB | %.0f | %.1f µs | %.2f s |\n", f.GiB, f.PeakMemory>>20, f.IOPS, f.CPU, f.Restart)
	}
	small, large := both[0], both[1]
	return errors.Join(b.writeJSON("size", both),
		unless(max(small.PeakMemory, large.PeakMemory) < engineMemory, "the engine passed its memory"))
}

func (b *bench) footprint(ctx context.Context, f *footprint) error {
	to, err := b.primedVolume(ctx, f.GiB<<10, uniqueData)
	if err != nil {
		return err
	}
	engine, err := b.engine()
	if err != nil {
		return err
	}
	before, err := engine.Stat()
	if err != nil {
		return err
	}
	// No warm-up, since fio would leave its I/O out of the count.
	one, err := b.fio(ctx, to, uniqueData, timed(b.runtime, mixed("--bs=8k", "--ramp_time=0")...)...)
	after, badStat := engine.Stat()
	status, badStatus := engine.NewStatus()
	if err := errors.Join(err, badStat, badStatus); err != nil {
		return err
	}
	f.PeakMemory, f.IOPS, f.CPU = status.VmHWM, one.IOPS, (after.CPUTime()-before.CPUTime())*1e6/one.ios

	var restarts []float64
	for range b.runs {
		// So that there is a log to replay.
		if _, err := b.fio(ctx, to, uniqueData, timed(2*time.Second, mixed("--bs=8k")...)...); err != nil {
			return err
		}
		if err := b.local(ctx, nil, "kill", "1"); err != nil {
			return err
		}
		began := time.Now()
		if err := b.local(ctx, nil, "start", "1"); err != nil {
			return err
		}
		restarts = append(restarts, time.Since(began).Seconds())
	}
	f.Restart = median(restarts)
	return nil
}
