package main

import (
	"context"
	"errors"
	"fmt"
)

var usualShape = []string{"--cache", "256Mi", "--capacity", "1536Mi"}

// orlop is the local cluster as it comes, with both CPUs for all of its processes.
func (b *bench) orlop(ctx context.Context, use func(client) error) error {
	return b.withCluster(ctx, usualShape, func() error {
		to, err := b.primedVolume(ctx, volumeMiB, usualData)
		if err != nil {
			return err
		}
		primed, err := b.reduction(ctx)
		if err != nil {
			return err
		}
		if err := b.age(ctx, to); err != nil {
			return err
		}
		aged, err := b.reduction(ctx)
		if err != nil {
			return err
		}
		progress("A copy of the volume shrinks %.2f:1 when primed, and %.2f:1 when overwritten", primed, aged)
		// The data is to shrink 1.4 times 1.25, less headers. Random overwrites part more duplicates than they make.
		if primed < 1.65 || primed > 1.8 || aged > 1.02*primed {
			return errors.New("the data is not as it should be. Check that this fio honours --randseed and --dedupe_percentage")
		}
		return use(to)
	})
}

// age overwrites the volume at random until the capacity drives have been written twice over, so
// that the cleaner is in its steady state.
func (b *bench) age(ctx context.Context, to client) error {
	for {
		pool, err := b.pool(ctx)
		if err != nil || pool.GetWrittenBytes() >= 2*pool.GetCapacityBytes() {
			return err
		}
		if err := b.overwrite(ctx, to); err != nil {
			return err
		}
	}
}

func (b *bench) overwrite(ctx context.Context, to client) error {
	_, err := b.fio(ctx, to, usualData, "--rw=randwrite", "--bs=8k", "--norandommap", fmt.Sprint("--io_size=", volumeMiB, "m"))
	return err
}

func (b *bench) reduction(ctx context.Context) (float64, error) {
	var usage struct{ LogicalBytes, StoredBytes float64 }
	err := b.local(ctx, &usage, "usage")
	return usage.LogicalBytes * copies / usage.StoredBytes, err
}
