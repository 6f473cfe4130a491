package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"orlop.io/orlop/api/v1alpha1"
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
	drain := func() error {
		_, err := output(b.command(ctx, b.cpus[:], "bin/kubectl-orlop", "--kubeconfig", b.clusterFile("kubeconfig"),
			"drain", "node-1", b.clusterFile("node-1", "capacity-1.img")))
		return err
	}
	for _, job := range []struct {
		title     string
		order     func() error
		isRunning func(*enginepb.Status) bool
	}{
		{"A scrub", func() error { return b.orderScrub(ctx) }, func(s *enginepb.Status) bool { return s.GetScrub().GetPercent() < 100 }},
		{"A drive's drain", drain, func(s *enginepb.Status) bool {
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
			return poll(ctx, func() (bool, error) {
				status, err := b.status(ctx, 1)
				return job.isRunning(status) == isRunning, err
			})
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

func (b *bench) orderScrub(ctx context.Context) error {
	config, err := clientcmd.BuildConfigFromFlags("", b.clusterFile("kubeconfig"))
	if err != nil {
		return err
	}
	api, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"spec": {"scrub": {"at": %q}}}`, time.Now().UTC().Format(time.RFC3339))
	_, err = api.Resource(v1alpha1.GroupVersion.WithResource("storageclusters")).Patch(ctx, "main", types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func printHindrances(all []hindrance) {
	fmt.Println("\n| Beside | A host's IOPS | Its longest I/O | The job outlasted the run |\n|---|---|---|---|")
	for _, h := range all {
		fmt.Printf("| %s | %.0f%% | %.0f ms | %t |\n", h.Job, 100*h.Share, h.Longest/1000, h.Lasted)
	}
}
