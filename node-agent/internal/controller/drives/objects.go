package drives

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
	"orlop.io/orlop/node-agent/internal/job"
	"orlop.io/orlop/node-agent/internal/kube"
)

// +kubebuilder:rbac:groups=orlop.io,resources=drives,verbs=get;list;create;delete
// +kubebuilder:rbac:groups=orlop.io,resources=drives/status,verbs=update

// A smaller change of temperature is not reported, or every survey would rewrite every Drive.
const temperatureStep = 3

// DriveReconciler makes the node's Drive objects follow each survey.
type DriveReconciler struct {
	api   kube.API
	store *StoreReconciler
	// The plan that was last written, and the StorageNode that owned the objects then.
	written *claim.Plan
	owner   types.UID
}

// NewDriveReconciler does no I/O.
func NewDriveReconciler(api kube.API, store *StoreReconciler) *DriveReconciler {
	return &DriveReconciler{api: api, store: store}
}

// SetupWithManager adds the controller.
func (r *DriveReconciler) SetupWithManager(mgr manager.Manager) error {
	return job.Add(mgr, job.Job{Name: "drives", Reconciler: r, Sources: append(r.api.Cache.Watch(kube.StorageNodes), r.store.OnSurvey())})
}

// Reconcile waits until the cluster has a StorageNode for this node, which owns the Drives.
func (r *DriveReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	cluster, _, err := r.api.Cache.Cluster(ctx)
	if cluster == nil || cluster.IsGoing() {
		return reconcile.Result{}, err
	}
	node, err := r.api.Cache.StorageNode(ctx)
	if err != nil || !metav1.IsControlledBy(node, cluster) {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	plan := r.store.PlanFor(cluster)
	if plan == nil || plan == r.written && node.UID == r.owner {
		return reconcile.Result{}, nil
	}
	if err = r.write(ctx, node, plan); err == nil {
		r.written, r.owner = plan, node.UID
	}
	return reconcile.Result{}, err
}

func (r *DriveReconciler) write(ctx context.Context, node *v1alpha1.StorageNode, plan *claim.Plan) error {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	var list v1alpha1.DriveList
	if err := r.api.Client.List(ctx, &list, client.MatchingFields{"status.node": node.Name}); err != nil {
		return err
	}
	names := make([]string, len(plan.Findings))
	for i := range plan.Findings {
		names[i] = kube.ObjectName(node.Name, plan.Findings[i].Identity)
	}
	return kube.SyncOwned(ctx, r.api.Client, node, list.Items, names, func(i int, drive *v1alpha1.Drive) bool {
		old := drive.Status
		drive.Status = driveStatus(plan, &plan.Findings[i], drive)
		return !equality.Semantic.DeepEqual(old, drive.Status)
	})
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
	set(v1alpha1.ConditionHealthy, healthVerdict(f), hardware.ReasonSound)
	set(v1alpha1.ConditionDrained, drainProgress(f), v1alpha1.ReasonDrained)
	set(v1alpha1.ConditionLocated, f.Located, reasonLit)
	return status
}

// healthVerdict is nil where nothing is known.
func healthVerdict(f *claim.Finding) *blockdev.Verdict {
	switch {
	case f.Ailment != "":
		return new(f.Verdictf(v1alpha1.ReasonFailing, "is failing: %s.", f.Ailment))
	case f.Health != nil:
		return new(f.Verdictf(hardware.ReasonSound, "reports no lasting fault."))
	}
	return nil
}

// drainProgress is nil for a drive that is not to leave.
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
