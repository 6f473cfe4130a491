package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

// With the least memory, 64 GiB of tiny blocks have a large node's share of metadata in RAM.
const (
	leastMemory = 256 << 20
	largeGiB    = 64
)

var oneLargeNode = []string{"--nodes", "1", "--cache", "512Mi", "--capacity", "64Gi"}

type footprint struct {
	GiB        int     `json:"gib"`
	PeakMemory uint64  `json:"peakMemoryBytes"`
	IOPS       float64 `json:"iops"`
	CPU        float64 `json:"cpuMicrosecondsForEachIo"`
	ReadBytes  float64 `json:"bytesFromDiskForEachIo"`
	Restart    float64 `json:"restartSeconds"`
}

func useLeastMemory() error { return os.Setenv("ORLOP_TEST_MEMORY", fmt.Sprint(leastMemory)) }

// size compares one node that holds 64 GiB with one that holds 1, and then gives the large one more to do.
func (b *bench) size(ctx context.Context) error {
	if err := useLeastMemory(); err != nil {
		return err
	}
	both, jobs := []footprint{{GiB: 1}, {GiB: largeGiB}}, []hindrance(nil)
	for i := range both {
		f := &both[i]
		progress("Writing %d GiB", f.GiB)
		if err := b.withCluster(ctx, oneLargeNode, func() (err error) {
			if err = b.footprint(ctx, f); err == nil && f.GiB == largeGiB {
				jobs, err = b.background(ctx)
			}
			return err
		}); err != nil {
			return err
		}
	}
	var added float64
	if err := b.withCluster(ctx, oneLargeNode, func() (err error) {
		added, err = b.secondCopy(ctx)
		return err
	}); err != nil {
		return err
	}

	fmt.Println("\n| Data | Peak memory | IOPS | CPU for each I/O | Read from the disk for each I/O | Restart |\n|---|---|---|---|---|---|")
	for _, f := range both {
		fmt.Printf("| %d GiB | %d MiB | %.0f | %.1f µs | %.2f KB | %.2f s |\n", f.GiB, f.PeakMemory>>20, f.IOPS, f.CPU, f.ReadBytes/1000, f.Restart)
	}
	printHindrances(jobs)
	fmt.Printf("\nA second copy of %d GiB, written after a restart, adds %.2f%% to the stored bytes.\n", largeGiB/2, 100*added)
	return errors.Join(b.writeJSON("size", map[string]any{"sizes": both, "jobs": jobs, "shareAddedBySecondCopy": added}),
		unless(max(both[0].PeakMemory, both[1].PeakMemory) < leastMemory, "the engine passed its memory"))
}

func (b *bench) footprint(ctx context.Context, f *footprint) error {
	to, err := b.primedVolume(ctx, f.GiB<<10, tinyData)
	if err != nil {
		return err
	}
	engine, err := b.engine(1)
	if err != nil {
		return err
	}
	if err := b.settle(ctx); err != nil {
		return err
	}
	before, badStat := engine.Stat()
	ioBefore, badIO := engine.IO()
	if err := errors.Join(badStat, badIO); err != nil {
		return err
	}
	// No warm-up, since fio would leave its I/O out of the count.
	one, err := b.fio(ctx, to, tinyData, timed(b.runtime, mixed("--bs=8k", "--ramp_time=0")...)...)
	after, badStat := engine.Stat()
	ioAfter, badIO := engine.IO()
	status, badStatus := engine.NewStatus()
	if err := errors.Join(err, badStat, badIO, badStatus); err != nil {
		return err
	}
	f.PeakMemory, f.IOPS, f.CPU = status.VmHWM, one.IOPS, (after.CPUTime()-before.CPUTime())*1e6/one.ios
	f.ReadBytes = float64(ioAfter.ReadBytes-ioBefore.ReadBytes) / one.ios

	var restarts []float64
	for range b.runs {
		// So that there is a log to replay.
		if _, err := b.fio(ctx, to, tinyData, timed(2*time.Second, mixed("--bs=8k")...)...); err != nil {
			return err
		}
		seconds, err := b.restart(ctx)
		if err != nil {
			return err
		}
		restarts = append(restarts, seconds)
	}
	f.Restart = median(restarts)
	return nil
}

// restart kills the first node, and returns how long it then takes to serve.
func (b *bench) restart(ctx context.Context) (float64, error) {
	if err := b.local(ctx, nil, "kill", "1"); err != nil {
		return 0, err
	}
	return seconds(func() error { return b.local(ctx, nil, "start", "1") })
}

// secondCopy returns what it adds, as a share of the first.
func (b *bench) secondCopy(ctx context.Context) (float64, error) {
	var stored [2]float64
	for i := range stored {
		progress("Writing copy %d of %d GiB", i+1, largeGiB/2)
		to, err := b.volume(ctx, fmt.Sprint("copy-", i), largeGiB/2<<10)
		if err != nil {
			return 0, err
		}
		if _, err := b.fio(ctx, to, tinyData, "--rw=write", "--bs=128k", "--randseed=1"); err != nil {
			return 0, err
		}
		if stored[i], err = b.stored(ctx); err != nil {
			return 0, err
		}
		if _, err := b.restart(ctx); err != nil {
			return 0, err
		}
	}
	return stored[1]/stored[0] - 1, nil
}
