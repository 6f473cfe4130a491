package agent

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// The least time between two events of one reason about one volume.
const warningInterval = 5 * time.Minute

// warning is something that an engine counts for a volume.
type warning struct {
	reason string
	count  uint64
	note   string
}

func warningsOf(node string, held *enginepb.VolumeStatus) (warnings []warning) {
	add := func(reason string, count uint64, format string, args ...any) {
		if count > 0 {
			warnings = append(warnings, warning{reason, count, fmt.Sprintf(format, append([]any{count}, args...)...)})
		}
	}
	// The count catches a pool that was full only between two looks at it.
	add("PoolFull", held.GetRefusedWrites(),
		"%d writes through node %q failed because the pool is full. Delete volumes, or delete files and run fstrim.", node)
	add("BlocksLost", held.GetLostBlocks().GetCount(),
		"in %d of its 4 KiB blocks, the first at byte %d, node %q and every other in-sync copy have damage, so reads there fail. Bring back any node that is away, or restore that data from a backup.",
		held.GetLostBlocks().GetFirstOffset(), node)
	add("CopiesDiffer", held.GetDifferingStripes().GetCount(),
		"in %d of its 1 MiB stripes, the first at byte %d, node %q differs from the primary although all checksums hold. Check the volume's data and the nodes' memory, and see docs/failures.md.",
		held.GetDifferingStripes().GetFirstOffset(), node)
	return warnings
}

// warner records an event on a volume whenever one of its counts changes.
type warner struct {
	api  client.Client
	told map[topic]told
}

type topic struct {
	volume v1alpha1.ID
	reason string
}

type told struct {
	count uint64
	at    time.Time
}

func (w *warner) note(ctx context.Context, node string, seen *observation) error {
	if !seen.serving() {
		return nil
	}
	known, before := volumeStatuses(seen.engine), w.told
	w.told = map[topic]told{}
	var err error
	for _, volume := range seen.volumes {
		for _, warning := range warningsOf(node, known[volume.Spec.ID]) {
			about := topic{volume.Spec.ID, warning.reason}
			last := before[about]
			if err == nil && warning.count != last.count && seen.now.Sub(last.at) > warningInterval {
				if err = w.api.Create(ctx, newEvent(node, cmp.Or(volume.Kind, v1alpha1.KindVolume), volume, warning.reason, describe(volume)+": "+warning.note)); err == nil {
					last = told{count: warning.count, at: seen.now}
				}
			}
			w.told[about] = last
		}
	}
	return err
}

func describe(volume *v1alpha1.Volume) string {
	if claim := volume.Spec.Claim; claim.Name != "" {
		return fmt.Sprintf("Volume %q (claim %s/%s)", volume.Name, claim.Namespace, claim.Name)
	}
	return volume.Title()
}
