package drives

import (
	"context"
	"errors"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

// drain has a serving engine empty one of the drives that are to leave, and notes each one's progress in the plan.
// It returns whether a drain is under way, or may be.
func drain(ctx context.Context, engine *engineclient.Client, plan *claim.Plan, status *enginepb.Status) (pending bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, engineclient.Timeout)
	defer cancel()
	var wanted []*claim.Finding
	for i := range plan.Findings {
		if f := &plan.Findings[i]; f.Leaves() && f.Reason == v1alpha1.ReasonClaimed {
			wanted = append(wanted, f)
		}
	}
	if busy := draining(status); busy != nil && !slices.ContainsFunc(wanted, func(f *claim.Finding) bool { return f.EnginePath() == busy.GetPath() }) {
		if status, err = engine.Drain(ctx, ""); err != nil {
			return true, err
		}
	}
	for _, f := range wanted {
		if draining(status) == nil {
			answer, err := engine.Drain(ctx, f.EnginePath())
			if refusal, refused := errors.AsType[*engineclient.RefusedError](err); refused {
				f.Progress = f.Verdictf(v1alpha1.ReasonRefused, "cannot be drained, because %v.", refusal)
				continue
			} else if err != nil {
				return true, err
			}
			status = answer
		}
		if busy := draining(status); busy.GetPath() == f.EnginePath() {
			f.Progress, f.BytesToDrain = f.Verdictf(v1alpha1.ReasonMoving, "is being emptied."), int64(busy.GetBytesToDrain())
		} else {
			f.Progress = f.Verdictf(v1alpha1.ReasonWaiting, "waits for another drive's drain.")
		}
	}
	return draining(status) != nil, nil
}

// draining is the drive that the engine is emptying, or nil.
func draining(status *enginepb.Status) *enginepb.DriveStatus {
	for _, drive := range status.GetDrives() {
		if drive.BytesToDrain != nil {
			return drive
		}
	}
	return nil
}
