package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
)

type direction struct {
	IOPS    float64
	Latency struct{ Mean float64 } `json:"lat_ns"`
}

type result struct{ Read, Write direction }

func (r result) iops() float64 { return r.Read.IOPS + r.Write.IOPS }

// fio runs one job on the second CPU. Every job writes data that no other has written.
func (b *bench) fio(ctx context.Context, to path, job ...string) (result, error) {
	config, err := b.writeConfig("client", to.attach("volume"))
	if err != nil {
		return result{}, err
	}
	report := filepath.Join(b.dir, "fio.json")
	command := b.command(ctx, b.cpus[1:], append([]string{
		"env", "LD_PRELOAD=" + b.plugin, "fio", "--output-format=json", "--output=" + report, "--name=bench",
		"--ioengine=spdk_bdev", "--spdk_json_conf=" + config, "--spdk_mem=1024", "--thread", "--filename=volumen1",
		// The plugin moves its threads, so the job's CPU is given again.
		fmt.Sprint("--cpus_allowed=", b.cpus[1]),
		"--iodepth=64", fmt.Sprint("--randseed=", rand.Int32()),
		// 30% of each block is zeros, which LZ4 turns into 1.4:1. One write in five repeats the last.
		"--refill_buffers", "--buffer_compress_percentage=30", "--buffer_compress_chunk=4k", "--dedupe_percentage=20",
	}, job...)...)
	if _, err := output(command); err != nil {
		return result{}, err
	}
	text, err := os.ReadFile(report)
	if err != nil {
		return result{}, err
	}
	var parsed struct{ Jobs [1]result }
	if err := json.Unmarshal(text, &parsed); err != nil {
		return result{}, fmt.Errorf("fio's report: %w\n%s", err, text)
	}
	return parsed.Jobs[0], nil
}

func (b *bench) prime(ctx context.Context, to path) error {
	_, err := b.fio(ctx, to, "--rw=write", "--bs=32k")
	return err
}

func (b *bench) measure(ctx context.Context, to path) ([]result, error) {
	var results []result
	for run := range b.runs {
		one, err := b.fio(ctx, to, "--rw=randrw", "--rwmixread=70", "--bs=8k", "--norandommap", "--time_based",
			fmt.Sprintf("--ramp_time=%dms", b.runtime.Milliseconds()/10), fmt.Sprintf("--runtime=%dms", b.runtime.Milliseconds()))
		if err != nil {
			return nil, err
		}
		progress("Run %d of %d: %.0f IOPS", run+1, b.runs, one.iops())
		results = append(results, one)
	}
	return results, nil
}
