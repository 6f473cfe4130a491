package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"orlop.io/orlop/node-agent/enginepb"
)

const fewWrites = 2000

// afterFewWrites has the times, in seconds, of the jobs that should follow what has changed.
type afterFewWrites struct {
	GiB     int     `json:"gibOfStripes"`
	Return  float64 `json:"returnSeconds"`
	Changes float64 `json:"changedBlocksSeconds"`
	Delete  float64 `json:"snapshotDeleteSeconds"`
}

// missed compares those jobs on a volume with a block in each stripe of 8 GiB, and of 1 TiB.
func (b *bench) missed(ctx context.Context) error {
	both := []afterFewWrites{{GiB: 8}, {GiB: 1024}}
	for i := range both {
		progress("Writing a block in each stripe of %d GiB", both[i].GiB)
		if err := b.withCluster(ctx, []string{"--cache", "512Mi", "--capacity", "320Gi"}, func() error {
			return b.timeAfterFewWrites(ctx, &both[i])
		}); err != nil {
			return err
		}
	}
	fmt.Println("\n| Stripes | A node is back in sync | The changed blocks are listed | A snapshot is deleted |\n|---|---|---|---|")
	for _, one := range both {
		fmt.Printf("| %d GiB | %.2f s | %.2f s | %.2f s |\n", one.GiB, one.Return, one.Changes, one.Delete)
	}
	return b.writeJSON("missed", both)
}

func (b *bench) timeAfterFewWrites(ctx context.Context, times *afterFewWrites) error {
	to, err := b.volume(ctx, "bench", times.GiB<<10)
	if err != nil {
		return err
	}
	if _, err := b.fio(ctx, to, tinyData, "--rw=write:1020k", "--bs=4k", fmt.Sprint("--number_ios=", times.GiB<<10)); err != nil {
		return err
	}
	write := func() error {
		_, err := b.fio(ctx, to, tinyData, "--rw=randwrite", "--bs=4k", "--norandommap", fmt.Sprint("--number_ios=", fewWrites))
		return errors.Join(err, b.settle(ctx))
	}
	var returns []float64
	for range b.runs {
		if err := errors.Join(b.settle(ctx), b.local(ctx, nil, "kill", "3"), write()); err != nil {
			return err
		}
		took, err := seconds(func() error { return errors.Join(b.local(ctx, nil, "start", "3"), b.awaitAllCopies(ctx)) })
		if err != nil {
			return err
		}
		returns = append(returns, took)
	}
	times.Return = median(returns)

	if err := errors.Join(b.local(ctx, nil, "snapshot", "bench", "first"), write(), b.local(ctx, nil, "snapshot", "bench", "second"), b.settle(ctx)); err != nil {
		return err
	}
	if times.Changes, err = seconds(func() error { return b.listChanges(ctx, uint64(times.GiB)<<30) }); err != nil {
		return err
	}
	times.Delete, err = seconds(func() error { return errors.Join(b.local(ctx, nil, "delete", "first"), b.settle(ctx)) })
	return err
}

func (b *bench) awaitAllCopies(ctx context.Context) error {
	engine := b.engineClient(1)
	defer engine.Close()
	return poll(ctx, func() (bool, error) {
		catalog, err := engine.Catalog(ctx)
		if err != nil {
			return false, err
		}
		return !slices.ContainsFunc(catalog.GetMaps()[0].GetShards(), func(s *enginepb.Shard) bool { return len(s.GetInSync()) < copies }), nil
	})
}

// listChanges asks the first node, which has every shard.
func (b *bench) listChanges(ctx context.Context, size uint64) error {
	engine := b.engineClient(1)
	defer engine.Close()
	catalog, err := engine.Catalog(ctx)
	if err != nil {
		return err
	}
	ids := map[string]uint64{}
	for _, volume := range catalog.GetVolumes() {
		ids[volume.GetName()] = volume.GetId()
	}
	query, blocks := &enginepb.GetChanges{Snapshot: ids["second"], Base: ids["first"]}, uint64(0)
	for query.GetOffset() < size {
		changes, err := engine.Changes(ctx, query)
		if err != nil {
			return err
		}
		for _, changed := range changes.GetRanges() {
			blocks += changed.GetLength() / 4096
		}
		query.Offset = changes.GetEnd()
	}
	// A few writes may hit the same block.
	return unless(blocks <= fewWrites && blocks > fewWrites*99/100, "%d blocks are listed after %d writes", blocks, fewWrites)
}
