package agent

import (
	"context"
	"errors"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

// +kubebuilder:rbac:groups=orlop.io,resources=drives,verbs=watch

// orders are the specs of this node's Drives, by their names.
func (a *agent) orders(ctx context.Context) (map[string]v1alpha1.DriveSpec, error) {
	var list v1alpha1.DriveList
	err := a.cache.List(ctx, &list)
	orders := map[string]v1alpha1.DriveSpec{}
	for i := range list.Items {
		if spec := list.Items[i].Spec; spec != (v1alpha1.DriveSpec{}) {
			orders[list.Items[i].Name] = spec
		}
	}
	return orders, err
}

// drain has a serving engine empty one of the drives that are to be drained, and notes in the plan how each stands.
// It returns whether one is under way, or may be.
func (a *agent) drain(ctx context.Context, plan *claim.Plan, status *enginepb.Status) (pending bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	var wanted []*claim.Finding
	for i := range plan.Findings {
		if f := &plan.Findings[i]; f.Leaves() && f.Reason == v1alpha1.ReasonClaimed {
			wanted = append(wanted, f)
		}
	}
	if busy := draining(status); busy != nil && !slices.ContainsFunc(wanted, func(f *claim.Finding) bool { return f.EnginePath() == busy.GetPath() }) {
		if status, err = a.engine.Drain(ctx, ""); err != nil {
			return true, err
		}
	}
	for _, f := range wanted {
		if draining(status) == nil {
			answer, err := a.engine.Drain(ctx, f.EnginePath())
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

func draining(status *enginepb.Status) *enginepb.DriveStatus {
	for _, drive := range status.GetDrives() {
		if drive.BytesToDrain != nil {
			return drive
		}
	}
	return nil
}
