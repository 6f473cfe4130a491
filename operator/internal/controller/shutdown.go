package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/failover"
)

// How often the pool is looked at while pods hold a filesystem that has shut down.
const shutdownInterval = 10 * time.Second

// shutdownReconciler tells the claim of a filesystem that has shut down, and replaces the pods that hold it once the
// pool has room. Only a new pod gets a new mount. It is done here so that no node needs the right to delete pods.
type shutdownReconciler struct {
	client.Client
	// live is uncached, so that the operator need not hold all pods and claims.
	live   client.Reader
	events events.EventRecorder
}

func setUpShutdowns(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("shutdown").
		For(&v1alpha1.Volume{}, builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Complete(&shutdownReconciler{Client: mgr.GetClient(), live: mgr.GetAPIReader(), events: mgr.GetEventRecorder("orlop-operator")})
}

func (r *shutdownReconciler) Reconcile(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	volume := &v1alpha1.Volume{}
	if err = r.Get(ctx, request.NamespacedName, volume); err != nil {
		return result, client.IgnoreNotFound(err)
	}
	node, holders := volume.ShutDown()
	if len(holders) == 0 {
		return result, nil
	}
	var pods corev1.PodList
	if err = r.live.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node}); err != nil {
		return result, err
	}
	for _, pod := range pods.Items {
		if !slices.Contains(holders, string(pod.UID)) || pod.DeletionTimestamp != nil {
			continue
		}
		// A node's word is not enough to delete a pod that does not use the volume.
		claim, err := r.claimOf(ctx, &pod, volume.Name)
		if err == nil && claim != nil {
			result.RequeueAfter = shutdownInterval
			err = r.restart(ctx, &pod, claim)
		}
		if err != nil {
			return reconcile.Result{}, err
		}
	}
	return result, nil
}

// claimOf is nil if the pod has no claim on the volume.
func (r *shutdownReconciler) claimOf(ctx context.Context, pod *corev1.Pod, volume string) (*corev1.PersistentVolumeClaim, error) {
	for _, name := range failover.Claims(pod) {
		claim := &corev1.PersistentVolumeClaim{}
		if err := r.live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: name}, claim); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if behind, err := volumeOf(ctx, r.live, claim.Spec.VolumeName); err != nil || behind == volume {
			return claim, err
		}
	}
	return nil, nil
}

func (r *shutdownReconciler) restart(ctx context.Context, pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) error {
	var clusters v1alpha1.StorageClusterList
	if err := r.List(ctx, &clusters); err != nil {
		return err
	}
	cause := fmt.Sprintf("The filesystem of claim %q on node %q has shut down after failed writes, as when the pool is full, and takes no more.", claim.Name, pod.Spec.NodeName)
	switch cluster := clusters.Active(); {
	case metav1.GetControllerOf(pod) == nil:
		r.events.Eventf(claim, pod, corev1.EventTypeWarning, "FilesystemShutDown", "Report",
			"%s No controller would make pod %q again, so delete it and create it yourself once the pool has room.", cause, pod.Name)
	case cluster == nil || !meta.IsStatusConditionFalse(cluster.Status.Conditions, v1alpha1.ConditionPoolFull):
		r.events.Eventf(claim, pod, corev1.EventTypeWarning, "FilesystemShutDown", "Report",
			"%s Pod %q is restarted once the pool has room. Delete volumes or snapshots, or add drives.", cause, pod.Name)
	default:
		// An eviction would wait for ever on a disruption budget that this very pod has used up.
		if err := r.Delete(ctx, pod, client.Preconditions{UID: &pod.UID}); err != nil {
			return ignoreStale(err)
		}
		r.events.Eventf(claim, pod, corev1.EventTypeWarning, "PodRestarted", "Restart",
			"%s The pool has room, so pod %q was deleted. The filesystem is checked and mounted anew for the next pod.", cause, pod.Name)
	}
	return nil
}
