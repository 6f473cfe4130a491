package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

var (
	// 30% of each block is zeros, which LZ4 turns into 1.4:1. Usually, one write in five repeats the last.
	unrepeatedData = []string{"--buffer_compress_percentage=30", "--buffer_compress_chunk=4k"}
	usualData      = slices.Concat(unrepeatedData, []string{"--dedupe_percentage=20"})
	uniqueData     = []string{"--buffer_compress_percentage=0"}
	// Blocks that all differ, and shrink fifty times.
	tinyData = []string{"--buffer_compress_percentage=99", "--buffer_compress_chunk=4k"}
)

// client is how fio reaches one volume.
type client struct {
	cpus         []int
	env, options []string
}

// nvmeClient is one NVMe/TCP queue, polled on the second CPU. The calls attach it as "volume".
func (b *bench) nvmeClient(calls ...call) (client, error) {
	config, err := b.writeConfig("client", calls...)
	return client{b.cpus[1:], []string{"LD_PRELOAD=" + b.plugin},
		[]string{"--ioengine=spdk_bdev", "--spdk_json_conf=" + config, "--spdk_mem=1024", "--filename=volumen1"}}, err
}

// tlsClient proves the attachment's key, and has the same bytes as its PSK.
func (b *bench) tlsClient(to path, key string) (client, error) {
	// For TLS, SPDK's default buffers are of 4 KiB.
	attach, calls := to.attach("volume"), []call{{"sock_impl_set_options", params{"impl_name": "ssl", "recv_buf_size": 2 << 20, "send_buf_size": 2 << 20}}}
	for name, text := range map[string]string{"dhchap_key": key, "psk": strings.Replace(key, "DHHC", "NVMeTLSkey", 1)} {
		file := filepath.Join(b.dir, name)
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			return client{}, err
		}
		attach.Params[name], calls = name, append(calls, call{"keyring_file_add_key", params{"name": name, "path": file}})
	}
	return b.nvmeClient(append(calls, attach)...)
}

type direction struct {
	IOPS    float64
	IOs     float64 `json:"total_ios"`
	Latency struct {
		Mean, Max  float64
		Percentile map[string]float64
	} `json:"lat_ns"`
}

// result has latencies in microseconds. Its tail is the higher of reads' and writes' p99.9.
type result struct {
	IOPS float64 `json:"iops"`
	Mean float64 `json:"meanMicroseconds"`
	Tail float64 `json:"p99.9Microseconds"`
	// These two are of Orlop's engines together, and are 0 for other systems.
	CPU          float64 `json:"cpuMicrosecondsForEachIo,omitempty"`
	WakeUps      float64 `json:"wakeUpsForEachIo,omitempty"`
	ios, longest float64
}

// fio runs one job. Every job writes data that no other has written.
func (b *bench) fio(ctx context.Context, to client, data []string, job ...string) (result, error) {
	report := filepath.Join(b.dir, "fio.json")
	command := b.command(ctx, to.cpus, slices.Concat([]string{"env"}, to.env, []string{
		"fio", "--output-format=json", "--output=" + report, "--name=bench", "--thread",
	}, to.options, []string{
		// The plugin moves its threads, so the job's CPUs are given again.
		"--cpus_allowed=" + cpuList(to.cpus),
		// Without randrepeat=0, every job goes through the same offsets, whatever its seed.
		"--iodepth=64", "--randrepeat=0", fmt.Sprint("--randseed=", rand.Int32()), "--refill_buffers",
		"--lat_percentiles=1", "--percentile_list=99.9",
	}, data, job)...)
	if _, err := output(command); err != nil {
		return result{}, err
	}
	text, err := os.ReadFile(report)
	if err != nil {
		return result{}, err
	}
	var parsed struct {
		Jobs [1]struct{ Read, Write direction }
	}
	if err := json.Unmarshal(text, &parsed); err != nil {
		return result{}, fmt.Errorf("fio's report: %w\n%s", err, text)
	}
	read, write := parsed.Jobs[0].Read, parsed.Jobs[0].Write
	if read.IOs+write.IOs == 0 {
		return result{}, fmt.Errorf("fio did no I/O:\n%s", text)
	}
	return result{
		IOPS: read.IOPS + write.IOPS,
		Mean: (read.Latency.Mean*read.IOs + write.Latency.Mean*write.IOs) / (read.IOs + write.IOs) / 1000,
		Tail: max(read.Latency.Percentile["99.900000"], write.Latency.Percentile["99.900000"]) / 1000,
		ios:  read.IOs + write.IOs, longest: max(read.Latency.Max, write.Latency.Max) / 1000,
	}, nil
}

func (b *bench) prime(ctx context.Context, to client, data []string) error {
	_, err := b.fio(ctx, to, data, "--rw=write", "--bs=32k")
	return err
}

// timed makes a job random and gives it a warm-up of a tenth of its length, up to 3 s.
func timed(length time.Duration, job ...string) []string {
	return append([]string{"--norandommap", "--time_based", fmt.Sprintf("--runtime=%dms", length.Milliseconds()),
		fmt.Sprintf("--ramp_time=%dms", warmUpOf(length).Milliseconds())}, job...)
}

func warmUpOf(length time.Duration) time.Duration { return min(length/10, 3*time.Second) }

// offered holds a job with 70% reads to a rate.
func offered(iops float64) string {
	return fmt.Sprintf("--rate_iops=%.0f,%.0f", 0.7*iops, 0.3*iops)
}
