package blockdev

import (
	"context"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// Reuse is what something else seems to have put on a drive that has an Orlop label. Many formats, such as
// mdadm's 1.0 or a partition table, leave that label as it was.
//
// The drive had no signature when it was claimed. So one is newer than the label, unless it is a volume's
// data: users choose those bytes, and a store keeps them as they are.
type Reuse struct {
	// Empty if there is no signature.
	What string
	// It lies where the store has never written.
	IsCertain bool
}

// Reuse is for a drive that has an Orlop label.
func (d *Drive) Reuse(ctx context.Context) (Reuse, error) {
	if d.Partitioned {
		return Reuse{What: "a partition table", IsCertain: true}, nil
	}
	label, err := d.readLabel()
	if err != nil {
		return Reuse{}, err
	}
	signatures, err := d.signatures(ctx)
	newer := slices.DeleteFunc(slices.Clone(signatures), func(s signature) bool { return d.mayHoldData(label, s.offset) })
	if len(newer) > 0 {
		return Reuse{What: describeAll(newer), IsCertain: true}, nil
	}
	return Reuse{What: describeAll(signatures)}, err
}

// Reused is the verdict on a drive whose label is outranked.
func (d *Drive) Reused(what string) Verdict {
	return d.Verdictf(v1alpha1.ReasonHoldsData, "holds %s, over an older Orlop label. %s", what, d.WipeAdvice())
}

// mayHoldData says whether a volume's bytes can be at this offset.
func (d *Drive) mayHoldData(l label, offset int64) bool {
	if offset < zeroBytes || offset >= l.dataEnd {
		return false
	}
	if l.segmentBytes == 0 || offset < l.firstSegment {
		return true
	}
	// A store takes the lowest free segment and fills it from its start, which is then never zeros. A power cut
	// can undo the last writes in any order, so a segment that would have been written long before is asked too.
	segment := (offset - l.firstSegment) / l.segmentBytes
	return slices.ContainsFunc([]int64{segment, segment / 2}, func(number int64) bool {
		start, err := d.read(l.firstSegment+number*l.segmentBytes, pageBytes)
		return err != nil || !isZeros(start)
	})
}
