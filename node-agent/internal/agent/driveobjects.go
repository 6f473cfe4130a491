package agent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/drives"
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
	existing := map[string]*v1alpha1.Drive{}
	for i := range list.Items {
		drive := &list.Items[i]
		found := slices.ContainsFunc(plan.Findings, func(f claim.Finding) bool { return driveName(node.Name, f.Identity) == drive.Name })
		if found && metav1.IsControlledBy(drive, node) {
			existing[drive.Name] = drive
		} else if err := w.api.Delete(ctx, drive); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	for i := range plan.Findings {
		name := driveName(node.Name, plan.Findings[i].Identity)
		drive := existing[name]
		if drive == nil {
			drive = &v1alpha1.Drive{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: v1alpha1.OwnedBy("StorageNode", node)}}
			err := w.api.Create(ctx, drive)
			if apierrors.IsAlreadyExists(err) { // It has no status yet, so the list missed it.
				err = w.api.Get(ctx, client.ObjectKeyFromObject(drive), drive)
			}
			if err != nil {
				return err
			}
		}
		if status := driveStatus(plan, &plan.Findings[i], drive); !equality.Semantic.DeepEqual(status, drive.Status) {
			drive.Status = status
			if err := w.api.Status().Update(ctx, drive); err != nil {
				return err
			}
		}
	}
	w.plan, w.owner = plan, node.UID
	return nil
}

func driveName(node, identity string) string {
	prefix := strings.TrimRight(node[:min(len(node), 200)], ".-")
	return fmt.Sprintf("%s-%.5x", prefix, sha256.Sum256([]byte(node+"\n"+identity)))
}

func driveStatus(plan *claim.Plan, f *claim.Finding, old *v1alpha1.Drive) v1alpha1.DriveStatus {
	status := v1alpha1.DriveStatus{
		ObservedGeneration: plan.Target.Generation, Conditions: slices.Clone(old.Status.Conditions),
		Node: plan.Target.Node, Type: f.Type, Path: f.Path, StablePaths: f.StablePaths, Model: f.Model, Serial: f.Serial,
		Size: readableSize(f.SizeBytes), SectorSize: f.SectorSize, Transport: f.Transport, Rotational: f.Rotational, Role: f.Role,
		BytesToDrain: f.BytesToDrain, Firmware: f.Firmware, Health: f.Health.DeepCopy(),
	}
	if before, now := old.Status.Health, status.Health; before != nil && now != nil &&
		max(before.TemperatureCelsius-now.TemperatureCelsius, now.TemperatureCelsius-before.TemperatureCelsius) < temperatureStep {
		now.TemperatureCelsius = before.TemperatureCelsius
	}
	v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionUsable, f.Usable(), f.Reason, f.Message)
	set := func(kind string, verdict *drives.Verdict, truth string) {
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
func health(f *claim.Finding) *drives.Verdict {
	switch {
	case f.Ailment != "":
		return new(f.Verdictf(v1alpha1.ReasonFailing, "is failing: %s.", f.Ailment))
	case f.Health != nil:
		return new(f.Verdictf(reasonSound, "reports no lasting fault."))
	}
	return nil
}

func drainProgress(f *claim.Finding) *drives.Verdict {
	switch {
	case f.Progress.Reason != "":
		return &f.Progress
	case f.Reason == v1alpha1.ReasonDrained:
		return &f.Verdict
	case f.Leaves() && f.Reason == v1alpha1.ReasonClaimed:
		return new(f.Verdictf(v1alpha1.ReasonWaiting, "waits for the node's store to open."))
	case f.Drain:
		return &drives.Verdict{Reason: v1alpha1.ReasonRefused, Message: f.Message}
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
