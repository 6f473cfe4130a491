// Package bench runs fio on several nodes at once, and reports on such runs.
package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// Device is where each pod has its volume.
const Device = "/dev/bench"

// Step is one workload.
type Step struct {
	Profile, Name string
	options       []string
	// Of the IOPS that the profile's first step reached on each node. 0 is no limit.
	share float64
}

func mixed(sizes string) []string { return []string{"--rw=randrw", "--rwmixread=70", sizes} }

// Profiles has the names, in their usual order.
var Profiles = []string{"sweep", "blend", "database", "curve"}

// Steps is nil for a name that is no profile's.
func Steps(profile string) (steps []Step) {
	switch profile {
	case "sweep":
		for size := 4; size <= 256; size *= 2 {
			steps = append(steps, Step{profile, fmt.Sprint(size, " KiB"), mixed(fmt.Sprint("--bs=", size, "k")), 0})
		}
	case "blend":
		steps = []Step{{profile, "4 to 64 KiB", mixed("--bssplit=4k/40:8k/40:16k/10:64k/10"), 0}}
	case "database":
		steps = []Step{
			{profile, "pages", mixed("--bs=8k"), 0},
			{profile, "one lookup", []string{"--rw=randread", "--bs=8k", "--iodepth=1"}, 0},
			{profile, "one commit", []string{"--rw=write", "--bs=8k", "--iodepth=1"}, 0},
		}
	case "curve":
		steps = []Step{{profile, "100%", mixed("--bs=8k"), 0}}
		for percent := 80; percent >= 20; percent -= 20 {
			steps = append(steps, Step{profile, fmt.Sprint(percent, "%"), mixed("--bs=8k"), float64(percent) / 100})
		}
	}
	return steps
}

// Result is of one step, over all nodes.
type Result struct {
	Profile        string  `json:"profile"`
	Step           string  `json:"step"`
	IOPS           float64 `json:"iops"`
	BytesPerSecond float64 `json:"bytesPerSecond"`
	MeanLatency    float64 `json:"meanLatencySeconds"`
	// The highest of any node's reads or writes.
	P99Latency float64 `json:"p99LatencySeconds"`
}

// Run is what a report compares.
type Run struct {
	Name         string    `json:"name"`
	Began        time.Time `json:"began"`
	StorageClass string    `json:"storageClass"`
	Nodes        []string  `json:"nodes"`
	VolumeBytes  int64     `json:"volumeBytes"`
	Depth        int       `json:"depth"`
	Seconds      int       `json:"secondsForEachStep"`
	Results      []Result  `json:"results"`
}

// Exec runs a command in a node's pod, and returns its stdout.
type Exec func(ctx context.Context, node string, command []string) ([]byte, error)

// Measure fills the volumes, since unwritten blocks read as zeros at no cost, and then takes the steps.
func (r *Run) Measure(ctx context.Context, exec Exec, steps []Step, starting func(what string)) error {
	starting("Filling the volumes")
	if _, err := r.everywhere(ctx, exec, func(int) []string { return []string{"--rw=write", "--bs=128k"} }); err != nil {
		return err
	}
	var most []job
	for _, step := range steps {
		starting(step.Profile + ", " + step.Name)
		jobs, err := r.everywhere(ctx, exec, func(node int) []string {
			options := slices.Concat(step.options, []string{"--time_based", "--norandommap", fmt.Sprint("--runtime=", r.Seconds), fmt.Sprint("--ramp_time=", r.Seconds/5)})
			if step.share > 0 {
				options = append(options, fmt.Sprintf("--rate_iops=%.0f,%.0f", max(1, step.share*most[node].Read.IOPS), max(1, step.share*most[node].Write.IOPS)))
			}
			return options
		})
		if err != nil {
			return err
		}
		if r.Results = append(r.Results, sum(step, jobs)); step.share == 0 {
			most = jobs
		}
	}
	return nil
}

type direction struct {
	IOPS    float64
	Bytes   float64 `json:"bw_bytes"`
	Latency struct {
		Mean       float64
		Percentile map[string]float64
	} `json:"lat_ns"`
}

type job struct{ Read, Write direction }

func (r *Run) everywhere(ctx context.Context, exec Exec, options func(node int) []string) ([]job, error) {
	jobs := make([]job, len(r.Nodes))
	group, ctx := errgroup.WithContext(ctx)
	for i, node := range r.Nodes {
		group.Go(func() error {
			// The data shrinks as a database's might, and no two jobs share any.
			output, err := exec(ctx, node, append([]string{
				"fio", "--name=bench", "--filename=" + Device, "--direct=1", "--ioengine=libaio", fmt.Sprint("--iodepth=", r.Depth),
				"--randrepeat=0", fmt.Sprint("--randseed=", rand.Uint32()), "--refill_buffers",
				"--buffer_compress_percentage=30", "--buffer_compress_chunk=4k", "--dedupe_percentage=20",
				"--lat_percentiles=1", "--percentile_list=99", "--output-format=json",
			}, options(i)...))
			if err == nil {
				jobs[i], err = parse(output)
			}
			if err != nil {
				return fmt.Errorf("fio on node %q: %w", node, err)
			}
			return nil
		})
	}
	return jobs, group.Wait()
}

// parse skips the notes that fio prints before its JSON.
func parse(output []byte) (job, error) {
	var report struct{ Jobs []job }
	if err := json.Unmarshal(output[max(0, bytes.IndexByte(output, '{')):], &report); err != nil || len(report.Jobs) != 1 {
		return job{}, errors.Join(errors.New("its output is not one job's"), err)
	}
	return report.Jobs[0], nil
}

func sum(step Step, jobs []job) Result {
	result, busy := Result{Profile: step.Profile, Step: step.Name}, 0.0
	for _, one := range jobs {
		for _, d := range []direction{one.Read, one.Write} {
			result.IOPS, result.BytesPerSecond, busy = result.IOPS+d.IOPS, result.BytesPerSecond+d.Bytes, busy+d.IOPS*d.Latency.Mean/1e9
			result.P99Latency = max(result.P99Latency, d.Latency.Percentile["99.000000"]/1e9)
		}
	}
	if result.IOPS > 0 {
		result.MeanLatency = busy / result.IOPS
	}
	return result
}
