package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
)

// orlop measures the local cluster as it comes, with both CPUs for all of its processes.
func (b *bench) orlop(ctx context.Context) (results []result, err error) {
	progress("Starting Orlop")
	defer func() { err = errors.Join(err, b.local(context.WithoutCancel(ctx), nil, "down")) }()
	if err := b.local(ctx, nil, "up", "--cache", "256Mi", "--capacity", "1536Mi"); err != nil {
		return nil, err
	}

	progress("Checking the data on a volume that does not compress")
	_, dedupe, err := b.primedVolume(ctx, "sample", "256Mi", "compression=none")
	if err != nil {
		return nil, err
	}
	if err := b.local(ctx, nil, "delete", "sample"); err != nil {
		return nil, err
	}
	progress("Priming its volume")
	volume, primed, err := b.primedVolume(ctx, "bench", fmt.Sprint(volumeMiB, "Mi"))
	if err != nil {
		return nil, err
	}
	if results, err = b.measure(ctx, volume); err != nil {
		return nil, err
	}
	after, err := b.reduction(ctx)
	if err != nil {
		return nil, err
	}
	fmt.Printf("\nBy hack/local usage, headers included, the data dedupes %.2f:1 and compresses %.2f:1.\n", dedupe, primed/dedupe)
	fmt.Printf("A copy of the volume shrinks %.2f:1 when primed, and %.2f:1 after the runs.\n", primed, after)
	// Random overwrites part more duplicates than they make.
	if after > 1.02*primed {
		return nil, errors.New("the data repeated between runs. Check that this fio honours --randseed")
	}
	return results, nil
}

// primedVolume returns the volume's first path, and the cluster's reduction.
func (b *bench) primedVolume(ctx context.Context, args ...string) (path, float64, error) {
	var volume struct {
		NQN, HostNQN string
		Paths        [1]struct {
			Address string
			Port    int
		}
	}
	if err := b.local(ctx, &volume, append([]string{"volume"}, args...)...); err != nil {
		return path{}, 0, err
	}
	first := path{volume.NQN, volume.HostNQN, volume.Paths[0].Address, strconv.Itoa(volume.Paths[0].Port)}
	if err := b.prime(ctx, first); err != nil {
		return path{}, 0, err
	}
	reduction, err := b.reduction(ctx)
	return first, reduction, err
}

func (b *bench) reduction(ctx context.Context) (float64, error) {
	var usage struct{ LogicalBytes, StoredBytes float64 }
	err := b.local(ctx, &usage, "usage")
	return usage.LogicalBytes * copies / usage.StoredBytes, err
}

// local runs hack/local, and decodes what it prints unless into is nil.
func (b *bench) local(ctx context.Context, into any, args ...string) error {
	program := append([]string{"hack/local", "--dir", filepath.Join(b.dir, "cluster")}, args...)
	text, err := output(b.command(ctx, b.cpus[:], program...))
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal(text, into)
}
