package agent

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
)

// +kubebuilder:rbac:groups=orlop.io,resources=drives,verbs=get;list;create;delete
// +kubebuilder:rbac:groups=orlop.io,resources=drives/status,verbs=update

const (
	reasonSound = "Sound"
	// Smaller changes would rewrite every Drive at every survey.
	temperatureStep = 3
)

// driveWriter makes the node's Drive objects follow each survey.
type driveWriter struct {
	api client.Client
	// What the objects were last made to follow.
	plan  *claim.Plan
	owner types.UID
}

func (w *driveWriter) write(ctx context.Context, node *v1alpha1.StorageNode, plan *claim.Plan) error {
	if plan == nil || plan == w.plan && node.UID == w.owner {
		return nil
	}
	var list v1alpha1.DriveList
	if err := w.api.List(ctx, &list, client.MatchingFields{"status.node": node.Name}); err != nil {
		return err
	}
	names := make([]string, len(plan.Findings))
	for i := range plan.Findings {
		names[i] = objectName(node.Name, plan.Findings[i].Identity)
	}
	err := follow(ctx, w.api, node, list.Items, names, func(i int, drive *v1alpha1.Drive) bool {
		old := drive.Status
		drive.Status = driveStatus(plan, &plan.Findings[i], drive)
		return !equality.Semantic.DeepEqual(old, drive.Status)
	})
	if err == nil {
		w.plan, w.owner = plan, node.UID
	}
	return err
}

func driveStatus(plan *claim.Plan, f *claim.Finding, old *v1alpha1.Drive) v1alpha1.DriveStatus {
	status := v1alpha1.DriveStatus{
		Conditions: slices.Clone(old.Status.Conditions),
		Node:       plan.Target.Node, Type: f.Type, Path: f.Path, StablePaths: f.StablePaths, Model: f.Model, Serial: f.Serial,
		Size: readableSize(f.SizeBytes), SectorSize: f.SectorSize, Transport: f.Transport, Rotational: f.Rotational, Role: f.Role,
		BytesToDrain: f.BytesToDrain, Firmware: f.Firmware, Health: f.Health.DeepCopy(),
		PickedBecause: f.PickedBecause, Driver: v1alpha1.DriverKernel,
	}
	if f.FormerPath != "" {
		status.Driver, status.StablePaths = v1alpha1.DriverVFIO, nil
	}
	if before, now := old.Status.Health, status.Health; before != nil && now != nil &&
		max(before.TemperatureCelsius-now.TemperatureCelsius, now.TemperatureCelsius-before.TemperatureCelsius) < temperatureStep {
		now.TemperatureCelsius = before.TemperatureCelsius
	}
	v1alpha1.SetCondition(&status.Conditions, old.Generation, v1alpha1.ConditionUsable, f.Usable(), f.Reason, f.Message)
	set := func(kind string, verdict *blockdev.Verdict, truth string) {
		if verdict == nil {
			meta.RemoveStatusCondition(&status.Conditions, kind)
		} else {
			v1alpha1.SetCondition(&status.Conditions, old.Generation, kind, verdict.Reason == truth, verdict.Reason, verdict.Message)
		}
	}
	set(v1alpha1.ConditionHealthy, health(f), reasonSound)
	set(v1alpha1.ConditionDrained, drainProgress(f), v1alpha1.ReasonDrained)
	set(v1alpha1.ConditionLocated, f.Located, reasonLit)
	return status
}

// health is nil where nothing is known.
func health(f *claim.Finding) *blockdev.Verdict {
	switch {
	case f.Ailment != "":
		return new(f.Verdictf(v1alpha1.ReasonFailing, "is failing: %s.", f.Ailment))
	case f.Health != nil:
		return new(f.Verdictf(reasonSound, "reports no lasting fault."))
	}
	return nil
}

func drainProgress(f *claim.Finding) *blockdev.Verdict {
	switch {
	case f.Progress.Reason != "":
		return &f.Progress
	case f.Reason == v1alpha1.ReasonDrained:
		return &f.Verdict
	case f.Leaves() && f.Reason == v1alpha1.ReasonClaimed:
		return new(f.Verdictf(v1alpha1.ReasonWaiting, "waits for the node's store to open."))
	case f.Drain:
		return &blockdev.Verdict{Reason: v1alpha1.ReasonRefused, Message: f.Message}
	}
	return nil
}

// readableSize rounds down to Mi, or to Gi from 100Gi, so that it can be read and used as a minSize.
func readableSize(bytes int64) resource.Quantity {
	unit := int64(1 << 20)
	if bytes >= 100<<30 {
		unit = 1 << 30
	}
	return *resource.NewQuantity(bytes/unit*unit, resource.BinarySI)
}
