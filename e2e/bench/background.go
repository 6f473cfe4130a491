package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"orlop.io/orlop/node-agent/enginepb"
)

// The shortest job lasts about this long.
const besideJob = 3 * time.Second

// hindrance is what a background job costs hosts.
type hindrance struct {
	Job     string  `json:"job"`
	Share   float64 `json:"shareOfIops"`
	Longest float64 `json:"longestIoMicroseconds"`
	// Otherwise part of the run had the node to itself.
	Lasted bool `json:"lastedThroughTheRun"`
}

// background runs the headline on a small volume, beside each job on the large one.
func (b *bench) background(ctx context.Context) (all []hindrance, err error) {
	to, err := b.volume(ctx, "host", 1<<10)
	if err != nil {
		return nil, err
	}
	if err := b.prime(ctx, to, tinyData); err != nil {
		return nil, err
	}
	run := func() (result, error) { return b.fio(ctx, to, tinyData, timed(besideJob, mixed("--bs=8k")...)...) }
	for _, job := range []struct {
		title     string
		order     func() error
		isRunning func(*enginepb.Status) bool
	}{
		{"A scrub", func() error { return b.orderScrub(ctx, params{}) }, func(s *enginepb.Status) bool { return s.GetScrub().GetPercent() < 100 }},
		{"A drive's drain", func() error { return b.drainDrive(ctx) }, func(s *enginepb.Status) bool {
			return slices.ContainsFunc(s.GetDrives(), func(d *enginepb.DriveStatus) bool { return d.BytesToDrain != nil && d.GetInUse() })
		}},
		{fmt.Sprintf("Deleting %d GiB", largeGiB), func() error { return b.local(ctx, nil, "delete", "bench") }, func(s *enginepb.Status) bool {
			return slices.ContainsFunc(s.GetVolumes(), func(v *enginepb.VolumeStatus) bool {
				return v.GetMappedBytes() > 1<<30 && v.GetMappedBytes() < largeGiB<<30
			})
		}},
	} {
		progress("%s, beside a host", job.title)
		await := func(isRunning bool) error {
			return b.awaitStatus(ctx, func(s *enginepb.Status) bool { return job.isRunning(s) == isRunning })
		}
		alone, err := run()
		if err != nil {
			return nil, err
		}
		// Some orders return only when the job has ended.
		ordered := make(chan error, 1)
		go func() { ordered <- job.order() }()
		if err := await(true); err != nil {
			return nil, errors.Join(err, <-ordered)
		}
		beside, err := run()
		status, badStatus := b.status(ctx, 1)
		if err := errors.Join(err, badStatus, await(false), <-ordered); err != nil {
			return nil, err
		}
		all = append(all, hindrance{job.title, beside.IOPS / alone.IOPS, beside.longest, job.isRunning(status)})
	}
	return all, nil
}

func printHindrances(all []hindrance) {
	fmt.Println("\n| Beside | A host's IOPS | Its longest I/O | The job outlasted the run |\n|---|---|---|---|")
	for _, h := range all {
		fmt.Printf("| %s | %.0f%% | %.0f ms | %t |\n", h.Job, 100*h.Share, h.Longest/1000, h.Lasted)
	}
}
