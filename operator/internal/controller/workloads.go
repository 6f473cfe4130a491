package controller

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/failover"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=list;delete
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims;persistentvolumes,verbs=get
// +kubebuilder:rbac:groups="",resources=nodes/status,verbs=patch
// +kubebuilder:rbac:groups=storage.k8s.io,resources=volumeattachments,verbs=list;delete

// free deletes a dead node's pods and then their attachments, whose finalizer is the fence. In the
// other order, a node that came back in between would keep a pod without its volume.
func (r *failoverReconciler) free(ctx context.Context, node *corev1.Node) error {
	workloads, err := r.workloads(ctx, node.Name)
	if err != nil {
		return err
	}
	kept := failover.Sort(workloads)
	for _, w := range workloads {
		if w.Stays != "" {
			r.events.Eventf(w.Pod, nil, corev1.EventTypeWarning, "FailoverSkipped", "FailOver",
				"Pod %q stays on the dead node %q, because %s. If the node is switched off, give it the taint %s.", w.Pod.Name, node.Name, w.Stays, corev1.TaintNodeOutOfService)
			continue
		}
		if err = r.Delete(ctx, w.Pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &w.Pod.UID}); ignoreStale(err) != nil {
			return err
		}
		r.events.Eventf(w.Pod, nil, corev1.EventTypeWarning, "FailedOver", "FailOver",
			"Pod %q was deleted, because node %q is dead. Its volumes are fenced there before another node gets them.", w.Pod.Name, node.Name)
	}
	if err = r.detach(ctx, node.Name, kept); err != nil {
		return err
	}

	// Kubernetes waits six minutes for a volume that the dead kubelet last called in use.
	before := node.DeepCopy()
	node.Status.VolumesInUse = slices.DeleteFunc(node.Status.VolumesInUse, func(name corev1.UniqueVolumeName) bool {
		volume := volumeInUse(name)
		return volume != "" && !kept.Has(volume)
	})
	if len(node.Status.VolumesInUse) == len(before.Status.VolumesInUse) {
		return nil
	}
	return r.Status().Patch(ctx, node, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// volumeInUse is empty for another driver's volume.
func volumeInUse(name corev1.UniqueVolumeName) string {
	if volume, ours := strings.CutPrefix(string(name), "kubernetes.io/csi/"+v1alpha1.CSIDriverName+"^"); ours {
		return volume
	}
	return ""
}

// workloads are the node's pods that use a Volume.
func (r *failoverReconciler) workloads(ctx context.Context, node string) ([]failover.Workload, error) {
	var pods corev1.PodList
	if err := r.live.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node}); err != nil {
		return nil, err
	}
	var workloads []failover.Workload
	for i := range pods.Items {
		w := failover.Workload{Pod: &pods.Items[i]}
		for _, name := range failover.Claims(w.Pod) {
			claim := &corev1.PersistentVolumeClaim{}
			if err := r.live.Get(ctx, client.ObjectKey{Namespace: w.Pod.Namespace, Name: name}, claim); client.IgnoreNotFound(err) != nil {
				return nil, err
			}
			switch volume, err := volumeOf(ctx, r.live, claim.Spec.VolumeName); {
			case err != nil:
				return nil, err
			case volume == "":
				w.ForeignClaim = name
			default:
				w.Volumes = append(w.Volumes, volume)
			}
		}
		if len(w.Volumes) > 0 {
			workloads = append(workloads, w)
		}
	}
	return workloads, nil
}

// volumeOf names the Volume behind a PersistentVolume, if there is one.
func volumeOf(ctx context.Context, live client.Reader, name string) (string, error) {
	if name == "" {
		return "", nil
	}
	pv, err := getOrNil[corev1.PersistentVolume](ctx, live, name)
	if err != nil || pv == nil || pv.Spec.CSI == nil || pv.Spec.CSI.Driver != v1alpha1.CSIDriverName {
		return "", err
	}
	return pv.Spec.CSI.VolumeHandle, nil
}

func (r *failoverReconciler) detach(ctx context.Context, node string, kept sets.Set[string]) error {
	var attachments storagev1.VolumeAttachmentList
	if err := r.live.List(ctx, &attachments); err != nil {
		return err
	}
	for i := range attachments.Items {
		attachment := &attachments.Items[i]
		source := attachment.Spec.Source.PersistentVolumeName
		if attachment.Spec.NodeName != node || source == nil || attachment.DeletionTimestamp != nil {
			continue
		}
		volume, err := volumeOf(ctx, r.live, *source)
		if volume != "" && !kept.Has(volume) {
			err = ignoreStale(r.Delete(ctx, attachment, client.Preconditions{UID: &attachment.UID}))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
