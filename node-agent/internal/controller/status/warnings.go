package status

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/controller/catalog"
	"orlop.io/orlop/node-agent/internal/convert"
	"orlop.io/orlop/node-agent/internal/kube"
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

// volumeWarnings records an event on a volume whenever one of its counts changes.
type volumeWarnings struct {
	api  client.Client
	sent map[topic]sentWarning
}

type topic struct {
	volume v1alpha1.ID
	reason string
}

type sentWarning struct {
	count uint64
	at    time.Time
}

func (w *volumeWarnings) record(ctx context.Context, node string, seen *catalog.Observation) error {
	if !seen.Serving() {
		return nil
	}
	known, before := convert.VolumesByID(seen.Engine), w.sent
	w.sent = map[topic]sentWarning{}
	var err error
	for _, volume := range seen.Volumes {
		for _, warning := range warningsOf(node, known[volume.Spec.ID]) {
			about := topic{volume.Spec.ID, warning.reason}
			last := before[about]
			if err == nil && warning.count != last.count && seen.Time.Sub(last.at) > warningInterval {
				if err = w.api.Create(ctx, kube.NewEvent(node, cmp.Or(volume.Kind, v1alpha1.KindVolume), volume, warning.reason, describe(volume)+": "+warning.note)); err == nil {
					last = sentWarning{count: warning.count, at: seen.Time}
				}
			}
			w.sent[about] = last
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
