package main

// metric is what a workload is compared by.
type metric string

const (
	iops        metric = "IOPS"
	meanLatency metric = "mean µs"
	tailLatency metric = "p99.9 µs"
)

func (m metric) of(r result) float64 {
	return map[metric]float64{iops: r.IOPS, meanLatency: r.Mean, tailLatency: r.Tail}[m]
}

type workload struct {
	ID        string `json:"id"`
	Title     string `json:"title"`
	Metric    metric `json:"metric"`
	data, job []string
}

const (
	headline = "headline"
	// load is the share of a maximum that is offered where a workload has a rate.
	load = 0.8
)

func mixed(sizes ...string) []string {
	return append([]string{"--rw=randrw", "--rwmixread=70"}, sizes...)
}

// commits are a database's: each write is followed by a flush.
func commits(depth string) []string {
	return []string{"--rw=randwrite", "--bs=4k", "--fsync=1", "--iodepth=" + depth}
}

// The last three change how the volume's data lies, or what it is.
var workloads = []workload{
	{headline, "8 KiB, 70% reads", iops, usualData, mixed("--bs=8k")},
	{"write", "8 KiB writes", iops, usualData, []string{"--rw=randwrite", "--bs=8k"}},
	{"read", "8 KiB reads", iops, usualData, []string{"--rw=randread", "--bs=8k"}},
	{"tail", "8 KiB, 70% reads, at 80% of the mirror's rate", tailLatency, usualData, mixed("--bs=8k")},
	{"4k", "4 KiB, 70% reads", iops, usualData, mixed("--bs=4k")},
	{"16k", "16 KiB, 70% reads", iops, usualData, mixed("--bs=16k")},
	{"64k", "64 KiB, 70% reads", iops, usualData, mixed("--bs=64k")},
	{"256k", "256 KiB, 70% reads", iops, usualData, mixed("--bs=256k")},
	{"blend", "4 to 64 KiB, 70% reads", iops, usualData, mixed("--bssplit=4k/40:8k/40:16k/10:64k/10")},
	{"one-read", "4 KiB reads at depth 1", meanLatency, usualData, []string{"--rw=randread", "--bs=4k", "--iodepth=1"}},
	{"one-write", "4 KiB writes at depth 1", meanLatency, usualData, []string{"--rw=randwrite", "--bs=4k", "--iodepth=1"}},
	{"one-commit", "4 KiB writes with a flush, at depth 1", iops, usualData, commits("1")},
	{"commit", "4 KiB writes with a flush, at depth 16", iops, usualData, commits("16")},
	{"stream-write", "128 KiB sequential writes", iops, usualData, []string{"--rw=write", "--bs=128k"}},
	{"stream-read", "128 KiB sequential reads", iops, usualData, []string{"--rw=read", "--bs=128k"}},
	{"unique", "8 KiB, 70% reads, data that does not shrink", iops, uniqueData, mixed("--bs=8k")},
}
