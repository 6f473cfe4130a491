package agent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/claim"
)

// +kubebuilder:rbac:groups=orlop.io,resources=drives,verbs=get;list;create;delete
// +kubebuilder:rbac:groups=orlop.io,resources=drives/status,verbs=update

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
		if status := driveStatus(plan, &plan.Findings[i], drive.Status.Conditions); !equality.Semantic.DeepEqual(status, drive.Status) {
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

func driveStatus(plan *claim.Plan, f *claim.Finding, old []metav1.Condition) v1alpha1.DriveStatus {
	status := v1alpha1.DriveStatus{
		ObservedGeneration: plan.Target.Generation, Conditions: slices.Clone(old),
		Node: plan.Target.Node, Type: f.Type, Path: f.Path, StablePaths: f.StablePaths, Model: f.Model, Serial: f.Serial,
		Size: readableSize(f.SizeBytes), SectorSize: f.SectorSize, Transport: f.Transport, Rotational: f.Rotational, Role: f.Role,
	}
	v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionUsable, f.Usable(), f.Reason, f.Message)
	return status
}

// readableSize rounds down to Mi, or to Gi from 100Gi, so that it can be read and used as a minSize.
func readableSize(bytes int64) resource.Quantity {
	unit := int64(1 << 20)
	if bytes >= 100<<30 {
		unit = 1 << 30
	}
	return *resource.NewQuantity(bytes/unit*unit, resource.BinarySI)
}
