package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// warmUp is in seconds, and covers a restart's rebuilding of its tables in RAM.
const warmUp = 5

var loadLine = regexp.MustCompile(`(?m)^Load: (\d+) IOPS, (\d+) errors$`)

// cores has one engine make the headline's load itself, on one CPU and on two in turn.
func (b *bench) cores(ctx context.Context) error {
	var runs [2][]float64
	err := b.withCluster(ctx, []string{"--nodes", "1", "--cache", "256Mi", "--capacity", "1536Mi"}, func() error {
		progress("Filling and overwriting a volume")
		to, err := b.primedVolume(ctx, volumeMiB, usualData, "--any-path")
		if err != nil {
			return err
		}
		if err := b.age(ctx, to); err != nil {
			return err
		}
		for run := range 2 * b.runs {
			rate, err := b.ownLoad(ctx, 1+run%2)
			if err != nil {
				return err
			}
			progress("With --cores %d: %.0f IOPS", 1+run%2, rate)
			runs[run%2] = append(runs[run%2], rate)
		}
		return nil
	})
	if err != nil {
		return err
	}
	fmt.Println("\n| Cores | IOPS | Lowest | Highest |\n|---|---|---|---|")
	for i, rates := range runs {
		fmt.Printf("| %d | %.0f | %.0f | %.0f |\n", i+1, median(rates), slices.Min(rates), slices.Max(rates))
	}
	gain := median(runs[1]) / median(runs[0])
	fmt.Printf("\nTwo cores do %.2f times as much as one.\n", gain)
	return b.writeJSON("cores", map[string][]float64{"iopsOnOne": runs[0], "iopsOnTwo": runs[1]})
}

// ownLoad starts the engine anew, with all of its threads on that many CPUs.
func (b *bench) ownLoad(ctx context.Context, cores int) (float64, error) {
	log := b.clusterFile("node-1", "engine.log")
	if err := errors.Join(b.local(ctx, nil, "kill", "1"), os.Truncate(log, 0)); err != nil {
		return 0, err
	}
	if _, err := output(b.command(ctx, b.cpus[:cores], "env", "ORLOP_TEST_LOAD=bench", fmt.Sprint("ORLOP_TEST_CORES=", cores),
		"hack/local", "--dir", b.clusterFile(), "start", "1")); err != nil {
		return 0, err
	}
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	case <-time.After(warmUp*time.Second + b.runtime):
	}
	text, err := os.ReadFile(log)
	if err != nil {
		return 0, err
	}
	return meanLoad(string(text))
}

func meanLoad(log string) (float64, error) {
	seconds := loadLine.FindAllStringSubmatch(log, -1)
	if len(seconds) <= warmUp || slices.ContainsFunc(seconds[warmUp:], func(s []string) bool { return s[2] != "0" }) {
		return 0, fmt.Errorf("the engine's load was cut short or had errors:\n%s", log)
	}
	sum := 0
	for _, second := range seconds[warmUp:] {
		count, _ := strconv.Atoi(second[1])
		sum += count
	}
	return float64(sum) / float64(len(seconds)-warmUp), nil
}
