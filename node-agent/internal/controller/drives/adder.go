package drives

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
)

// adder gives a serving store the blank drives that are selected and wanted, and tries each once.
type adder struct {
	engine   *engineclient.Client
	binder   *hardware.Binder
	failures *failureTracker
	// By identity, the reason to show if a drive that was tried is still blank.
	tried map[string]string
}

func newAdder(engine *engineclient.Client, binder *hardware.Binder, failures *failureTracker) *adder {
	return &adder{engine: engine, binder: binder, failures: failures, tried: map[string]string{}}
}

// annotate notes in each finding why its drive was not added. It forgets the drives that have gone or have been added.
func (a *adder) annotate(findings []claim.Finding) {
	maps.DeleteFunc(a.tried, func(identity, _ string) bool {
		return !slices.ContainsFunc(findings, func(f claim.Finding) bool { return f.Identity == identity && f.Label == nil })
	})
	for i := range findings {
		findings[i].NotAdded = a.tried[findings[i].Identity]
	}
}

// add tries one drive, and returns whether there was one.
func (a *adder) add(ctx context.Context, plan *claim.Plan) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, engineclient.Timeout)
	defer cancel()
	for _, drive := range plan.Open {
		f := plan.Finding(drive.GetPath())
		if !drive.GetBlank() || drive.GetRole() == enginepb.Role_ROLE_CACHE && !plan.WantsCache || f.NotAdded != "" {
			continue
		}
		// This does not count as a try, so the next survey looks at the drive again.
		if f.LacksSpace() {
			plan.Postpone(f)
			continue
		}
		if _, err := a.binder.TakeDrives(plan, drive); err != nil {
			a.tried[f.Identity] = err.Error()
			return true, nil
		}
		_, err := a.engine.Add(ctx, drive)
		if refusal, refused := errors.AsType[*engineclient.RefusedError](err); refused {
			a.tried[f.Identity], err = strings.TrimSuffix(refusal.Message, "."), nil
		} else if err == nil {
			// With its old strikes, the drive would be left out when another is lost, and the store could then not open.
			a.failures.forgive(drive.GetPath())
			// This shows only if the next survey still finds it blank.
			a.tried[f.Identity] = "it could not be written. Check the drive"
		}
		return true, err
	}
	return false, nil
}
