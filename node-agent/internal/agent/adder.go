package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

// adder gives a serving store the blank drives that are selected and wanted, and tries each once.
type adder struct {
	engine *engineclient.Client
	binder *binder
	// By identity, why a drive that was tried would still be blank.
	tried map[string]string
	// The salvager's.
	strikes map[string]int
}

// recall forgets the drives that have gone or have been taken.
func (a *adder) recall(findings []claim.Finding) {
	maps.DeleteFunc(a.tried, func(identity, _ string) bool {
		return !slices.ContainsFunc(findings, func(f claim.Finding) bool { return f.Identity == identity && f.Label == nil })
	})
	for i := range findings {
		findings[i].NotAdded = a.tried[findings[i].Identity]
	}
}

// add takes one drive, and returns whether there was one.
func (a *adder) add(ctx context.Context, plan *claim.Plan) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	for _, drive := range plan.Open {
		f := plan.Finding(drive.GetPath())
		if !drive.GetBlank() || drive.GetRole() == enginepb.Role_ROLE_CACHE && !plan.WantsCache || f.NotAdded != "" {
			continue
		}
		// Unlike a try that fails, this is looked at again at the next survey.
		if f.LacksSpace() {
			plan.Postpone(f)
			continue
		}
		if _, err := a.binder.takeDrives(plan, drive); err != nil {
			a.tried[f.Identity] = err.Error()
			return true, nil
		}
		_, err := a.engine.Add(ctx, drive)
		if refusal, refused := errors.AsType[*engineclient.RefusedError](err); refused {
			a.tried[f.Identity], err = strings.TrimSuffix(refusal.Message, "."), nil
		} else if err == nil {
			// With its old strikes, it would be left out when another drive is lost, and take the store with it.
			delete(a.strikes, drive.GetPath())
			// This shows only if the next survey still finds it blank.
			a.tried[f.Identity] = "it could not be written. Check the drive"
		}
		return true, err
	}
	return false, nil
}
