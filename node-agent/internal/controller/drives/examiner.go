package drives

import (
	"context"
	"errors"
	"sync"
	"time"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
)

// A drive that takes longer to examine counts as unreadable.
const examineTimeout = 30 * time.Second

// examiner finds out what drives hold. A read of a dying drive cannot be interrupted, so the examiner
// stops waiting for it, and starts no other on that drive until it has ended.
type examiner struct {
	engine  *engineclient.Client
	timeout time.Duration
	// The paths that are being read.
	busy sync.Map
}

// examine gives a drive its label or its verdict. It fails only when the engine is gone.
func (e *examiner) examine(ctx context.Context, drive blockdev.Drive) (claim.Finding, error) {
	if drive.Barred != nil {
		return claim.Finding{Drive: drive, Verdict: *drive.Barred}, nil
	}
	hung := claim.Finding{Drive: drive, Verdict: drive.Verdictf(v1alpha1.ReasonUnreadable, "does not answer. Check the drive, or select another.")}
	if _, busy := e.busy.LoadOrStore(drive.LocalPath, nil); busy {
		return hung, nil
	}

	var finding claim.Finding
	done := make(chan error, 1)
	go func() {
		finding.Drive = drive
		err := e.read(ctx, &finding)
		e.busy.Delete(drive.LocalPath)
		done <- err
	}()
	select {
	case err := <-done:
		return finding, err
	case <-time.After(e.timeout):
		return hung, nil
	case <-ctx.Done():
		return hung, ctx.Err()
	}
}

func (e *examiner) read(ctx context.Context, f *claim.Finding) error {
	// This is checked first, because the engine's probe would itself count as a use.
	inUse := f.InUse()
	var err error
	if !f.Partitioned {
		f.Label, err = e.engine.Probe(ctx, f.LocalPath)
	}
	if _, refused := errors.AsType[*engineclient.RefusedError](err); err != nil && !refused {
		return err
	}

	var reuse blockdev.Reuse
	var halfWiped *blockdev.Verdict
	if f.Label != nil {
		// An error is ignored and the label kept: the engine will find out whether the drive can be read.
		reuse, _ = f.Reuse(ctx)
		// A drive that a running array holds is not Orlop's, even if the signature could be a volume's data.
		if halfWiped = f.HalfWiped(); halfWiped != nil || reuse.IsCertain || reuse.What != "" && f.Held {
			f.Label = nil
		}
	}

	switch {
	case f.Label != nil:
		f.Suspect = reuse.What
	case inUse:
		f.Verdict = f.Verdictf(v1alpha1.ReasonInUse, "is in use: it is mounted, or held by LVM, RAID or a program. Release it, or select another drive.")
	case reuse.IsCertain:
		f.Verdict = f.Reused(reuse.What)
	case halfWiped != nil:
		f.Verdict = *halfWiped
	case err != nil:
		f.Verdict = f.Verdictf(v1alpha1.ReasonUnreadable, "cannot be read by the engine: %v", err)
	default:
		f.Verdict = f.Examine(ctx)
	}
	return nil
}
