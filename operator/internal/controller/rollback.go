package controller

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/assess"
)

// rollbackReconciler tells the volumes, their claims and the snapshots of a map's latest rollback.
type rollbackReconciler struct {
	client.Client
	events events.EventRecorder
}

func setUpRollbacks(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("rollback").
		For(&v1alpha1.ShardMap{}).
		Complete(&rollbackReconciler{mgr.GetClient(), mgr.GetEventRecorder("orlop-operator")})
}

func (r *rollbackReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	shardMap, err := getOrNil[v1alpha1.ShardMap](ctx, r, request.Name)
	if err != nil || shardMap == nil || len(shardMap.Spec.Rollbacks) == 0 {
		return reconcile.Result{}, err
	}
	rollback := &shardMap.Spec.Rollbacks[len(shardMap.Spec.Rollbacks)-1]
	// Volumes are judged by what they were at the time, so not again.
	if equality.Semantic.DeepEqual(rollback, shardMap.Status.Reported) {
		return reconcile.Result{}, nil
	}
	var volumes v1alpha1.VolumeList
	var snapshots v1alpha1.SnapshotList
	if err = errors.Join(r.List(ctx, &volumes), r.List(ctx, &snapshots)); err != nil {
		return reconcile.Result{}, err
	}
	for i := range volumes.Items {
		err = errors.Join(err, r.tell(ctx, &volumes.Items[i], &shardMap.Spec, rollback))
	}
	for i := range snapshots.Items {
		err = errors.Join(err, r.tell(ctx, &snapshots.Items[i], &shardMap.Spec, rollback))
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	shardMap.Status.Reported = rollback
	return reconcile.Result{}, ignoreStale(r.Status().Update(ctx, shardMap))
}

func (r *rollbackReconciler) tell(ctx context.Context, object v1alpha1.Stored, shards *v1alpha1.ShardMapSpec, rollback *v1alpha1.Rollback) error {
	const reason = v1alpha1.ConditionRolledBack
	volume := object.AsVolume()
	note, status := assess.RollbackNote(volume, shards, rollback), *volume.Status.DeepCopy()
	if told := meta.FindStatusCondition(status.Conditions, reason); note == "" || told != nil && told.Message == note {
		return nil
	}
	persistent, err := getOrNil[corev1.PersistentVolume](ctx, r, volume.Name)
	if err != nil {
		return err
	}
	// A later rollback gets its own time.
	meta.RemoveStatusCondition(&status.Conditions, reason)
	v1alpha1.SetCondition(&status.Conditions, 0, reason, true, "LastCopyLost", note)
	object.SetStatus(status)
	if err := r.Status().Update(ctx, object); err != nil {
		return client.IgnoreNotFound(err)
	}
	r.events.Eventf(object, nil, corev1.EventTypeWarning, reason, "RollBack", "%s", v1alpha1.EventNote(note))
	if persistent != nil && persistent.Spec.ClaimRef != nil && !volume.IsSnapshot() {
		r.events.Eventf(persistent.Spec.ClaimRef, nil, corev1.EventTypeWarning, reason, "RollBack", "%s", v1alpha1.EventNote(note))
	}
	return nil
}
