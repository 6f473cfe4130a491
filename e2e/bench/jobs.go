package main

import (
	"context"
	"errors"
	"fmt"

	"orlop.io/orlop/node-agent/enginepb"
)

// jobRates measures the jobs that move all of a node's data, with no host's load. A rate counts the volume's bytes.
func (b *bench) jobRates(ctx context.Context, t *sheet) error {
	for _, mib := range []int{volumeMiB / 10, volumeMiB} {
		if err := b.withCluster(ctx, []string{"--cache", "256Mi", "--capacity", "2Gi"}, func() error {
			return b.timeJobs(ctx, t, mib)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) timeJobs(ctx context.Context, t *sheet, mib int) error {
	column := fmt.Sprint(mib, " MiB")
	add := func(title string, share float64, job func() error) error {
		took, err := seconds(job)
		if err != nil {
			return fmt.Errorf("%s: %w", title, err)
		}
		t.add(title, column, share*float64(mib<<20)/1e6/took)
		return b.settle(ctx)
	}
	to, err := b.volume(ctx, "bench", mib)
	if err != nil {
		return err
	}
	// The third node then has all of the volume to fetch.
	if err := b.local(ctx, nil, "kill", "3"); err != nil {
		return err
	}
	if err := errors.Join(b.prime(ctx, to, usualData), b.settle(ctx)); err != nil {
		return err
	}
	if err := add("Rebuild, from the node's start", 1, func() error {
		return errors.Join(b.local(ctx, nil, "start", "3"), b.awaitAllCopies(ctx))
	}); err != nil {
		return err
	}
	written, err := b.fio(ctx, to, usualData, "--rw=write", "--bs=128k")
	if err := errors.Join(err, b.settle(ctx)); err != nil {
		return err
	}
	t.add("Sequential writes", column, written.IOPS*(128<<10)/1e6)

	before, err := b.status(ctx, 1)
	if err != nil {
		return err
	}
	if err := add("The first node's scrub, with no limit", 1, func() error {
		return errors.Join(b.orderScrub(ctx, params{"rate": "1Ti"}), b.awaitStatus(ctx, func(s *enginepb.Status) bool {
			return s.GetScrub().GetNumber() != before.GetScrub().GetNumber() && s.GetScrub().GetPercent() == 100
		}))
	}); err != nil {
		return err
	}
	return add("Drain of one of two drives", 0.5, func() error { return b.drainDrive(ctx) })
}

// optionCosts runs the first workloads with each option that costs CPU.
func (b *bench) optionCosts(ctx context.Context, t *sheet) error {
	for _, option := range []struct {
		title   string
		peerTLS bool
		flags   []string
	}{
		{"Default options", false, nil},
		{"`compression: dense`", false, []string{"compression=dense"}},
		{"`peerTLS`", true, nil},
		{"`hostTLS`", false, []string{"--tls"}},
	} {
		if err := b.withCluster(ctx, usualShape, func() error {
			if option.peerTLS {
				if err := b.usePeerTLS(ctx); err != nil {
					return err
				}
			}
			to, err := b.primedVolume(ctx, volumeMiB, usualData, option.flags...)
			if err != nil {
				return err
			}
			for _, w := range workloads[:3] {
				one, err := b.fio(ctx, to, w.data, timed(b.runtime, w.job...)...)
				if err != nil {
					return err
				}
				t.add(option.title, w.Title, one.IOPS)
			}
			return nil
		}); err != nil {
			return fmt.Errorf("%s: %w", option.title, err)
		}
	}
	return nil
}
