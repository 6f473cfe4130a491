package main

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"orlop.io/orlop/node-agent/enginepb"
)

const leastFull = 0.8

type steadiness struct {
	Full          float64   `json:"shareOfCapacityStored"`
	Most          float64   `json:"mostIops"`
	Offered       float64   `json:"offeredIops"`
	Seconds       []float64 `json:"iopsInEachSecond"`
	Machine       []float64 `json:"speedOfAFixedLoopInEachSecond"`
	Amplification float64   `json:"bytesWrittenForEachDestaged"`
	Skewed        float64   `json:"bytesWrittenForEachDestagedAt90To10"`
	Cleaner       hindrance `json:"cleaner"`
}

// steady runs the headline at a fixed rate on drives that are 80% full.
func (b *bench) steady(ctx context.Context) error {
	var s steadiness
	err := b.withCluster(ctx, usualShape, func() error {
		progress("Filling and overwriting a volume")
		to, err := b.primedVolume(ctx, 3854, usualData)
		if err != nil {
			return err
		}
		alone, err := b.beforeCleaning(ctx, to)
		if err != nil {
			return err
		}
		if err := b.fill(ctx, to); err != nil {
			return err
		}
		most, err := b.fio(ctx, to, usualData, timed(min(b.runtime, 30*time.Second), mixed("--bs=8k")...)...)
		if err != nil {
			return err
		}
		s.Most, s.Offered = most.IOPS, load*most.IOPS
		s.Cleaner = hindrance{"The cleaner", most.IOPS / alone.IOPS, most.longest, true}
		return b.hold(ctx, to, &s)
	})
	if err != nil {
		return err
	}
	if err := b.withCluster(ctx, usualShape, func() (err error) {
		s.Skewed, err = b.skewed(ctx)
		return err
	}); err != nil {
		return err
	}
	worst := slices.Min(s.Seconds) / s.Offered
	fmt.Printf("\nWith %.1f%% of the capacity stored, Orlop reaches %.0f IOPS.\n", 100*s.Full, s.Most)
	fmt.Printf("At %.0f IOPS, the worst of %d seconds has %.1f%% of that.\n", s.Offered, len(s.Seconds), 100*worst)
	fmt.Printf("A fixed CPU loop beside it ran at %.0f%% to %.0f%% of its median speed.\n", 100*slices.Min(s.Machine), 100*slices.Max(s.Machine))
	fmt.Printf("Capacity drives take %.2f bytes for each that is destaged, and %.2f with 90%% of the writes on 10%% of the blocks.\n",
		s.Amplification, s.Skewed)
	printHindrances([]hindrance{s.Cleaner})
	return errors.Join(b.writeJSON("steady", s),
		unless(s.Full >= leastFull, "the drives were under %.0f%% full", 100*leastFull))
}

// amplification is the bytes that capacity drives took for each that was destaged.
func amplification(before, after *enginepb.PoolStatus) float64 {
	return float64(after.GetWrittenBytes()-before.GetWrittenBytes()) / float64(after.GetDestagedBytes()-before.GetDestagedBytes())
}

// worn runs a job, and returns its result and its amplification.
func (b *bench) worn(ctx context.Context, to client, data []string, job ...string) (result, float64, error) {
	before, err := b.pool(ctx)
	if err != nil {
		return result{}, 0, err
	}
	one, err := b.fio(ctx, to, data, job...)
	after, badPool := b.pool(ctx)
	return one, amplification(before, after), errors.Join(err, badPool)
}

// beforeCleaning runs the headline for too short a time to use up the free segments.
func (b *bench) beforeCleaning(ctx context.Context, to client) (result, error) {
	if err := b.settle(ctx); err != nil {
		return result{}, err
	}
	one, wear, err := b.worn(ctx, to, usualData, mixed("--bs=8k", "--norandommap", "--io_size=1g")...)
	return one, errors.Join(err, unless(wear < 1.25, "the cleaner began before the drives were full"))
}

// skewed returns the amplification with 90% of the writes on a tenth of the volume, once cold data has been moved apart.
// Its data has no duplicates. Such writes would part nearly all of them, and so fill the drives to 90%.
func (b *bench) skewed(ctx context.Context) (wear float64, err error) {
	to, err := b.primedVolume(ctx, 3460, unrepeatedData)
	if err != nil {
		return 0, err
	}
	for range 4 {
		_, wear, err = b.worn(ctx, to, unrepeatedData, "--rw=randwrite", "--bs=8k", "--norandommap", "--random_distribution=zoned:90/10:10/90", "--io_size=3g")
		if err != nil {
			return 0, err
		}
		progress("With 90%% of the writes on 10%% of the blocks, the drives take %.2f bytes for each", wear)
	}
	pool, err := b.pool(ctx)
	return wear, errors.Join(err, unless(fullness(pool) >= leastFull, "the drives were under %.0f%% full after the 90/10 writes", 100*leastFull))
}

func fullness(pool *enginepb.PoolStatus) float64 {
	return float64(pool.GetStoredBytes()) / float64(pool.GetCapacityBytes())
}

// fill overwrites the volume until enough duplicates are parted for the drives to be 80% full.
func (b *bench) fill(ctx context.Context, to client) error {
	for range 16 {
		if err := b.overwrite(ctx, to); err != nil {
			return err
		}
		pool, err := b.pool(ctx)
		if err != nil {
			return err
		}
		full := fullness(pool)
		if progress("The drives are %.2f%% full", 100*full); full >= leastFull {
			return nil
		}
	}
	return errors.New("the data takes less room than it should")
}

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (b *bench) hold(ctx context.Context, to client, s *steadiness) error {
	progress("Offering %.0f IOPS for %s", s.Offered, b.runtime)
	before, err := b.pool(ctx)
	if err != nil {
		return err
	}
	log := filepath.Join(b.dir, "steady")
	job := mixed("--bs=8k", offered(s.Offered), "--write_iops_log="+log, "--log_avg_msec=1000", "--per_job_logs=0")
	stop := watchDrift()
	_, err = b.fio(ctx, to, usualData, timed(b.runtime, job...)...)
	if s.Machine = stop(); err != nil {
		return err
	}
	after, err := b.pool(ctx)
	if err != nil {
		return err
	}
	s.Full, s.Amplification = min(fullness(before), fullness(after)), amplification(before, after)
	text, err := os.ReadFile(log + "_iops.log")
	if err != nil {
		return err
	}
	s.Seconds, err = eachSecond(text, int(b.runtime.Seconds())-2)
	return err
}

// eachSecond sums the rates of reads and writes in fio's log. Its periods are a little over a second, so
// lines are paired by their order. One that is half as long again counts as a second with no I/O.
func eachSecond(log []byte, seconds int) ([]float64, error) {
	reader := csv.NewReader(bytes.NewReader(log))
	reader.TrimLeadingSpace = true
	lines, err := reader.ReadAll()
	if err != nil {
		return nil, err
	}
	rates, ends := map[string][]float64{}, map[string]int{}
	for _, line := range lines {
		end, badTime := strconv.Atoi(line[0])
		rate, badRate := strconv.ParseFloat(line[1], 64)
		if err := errors.Join(badTime, badRate); err != nil {
			return nil, err
		}
		direction := line[2]
		if end-ends[direction] > 1500 {
			rate = 0
		}
		rates[direction], ends[direction] = append(rates[direction], rate), end
	}
	sums := make([]float64, min(len(rates["0"]), len(rates["1"])))
	if len(sums) == 0 || min(ends["0"], ends["1"]) < 1000*seconds {
		return nil, errors.New("fio's log ends early")
	}
	for i := range sums {
		sums[i] = rates["0"][i] + rates["1"][i]
	}
	return sums, nil
}
