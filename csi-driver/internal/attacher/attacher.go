// Package attacher carries out VolumeAttachments through the CSI controller service, in place of
// the external-attacher sidecar.
package attacher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	// finalizer keeps a VolumeAttachment until its node is fenced.
	finalizer = "orlop.io/fence"
	// volumeAnnotation names the volume, so that a detach does not need the PersistentVolume.
	volumeAnnotation = "orlop.io/volume"

	// Workers mostly wait for engines, so there are many.
	workers = 32
	// The API server's limit on a VolumeError's message.
	longestMessage = 1024
)

// Attacher reconciles this driver's VolumeAttachments.
type Attacher struct {
	// API must read from the API server, not from a cache.
	API        client.Client
	Controller csi.ControllerServer
	// Patience is how long a call may wait before its VolumeAttachment says for what.
	Patience time.Duration
}

// SetupWithManager runs the attacher while the manager leads.
func (a *Attacher) SetupWithManager(mgr manager.Manager) error {
	ours := predicate.NewPredicateFuncs(func(object client.Object) bool {
		attachment, ok := object.(*storagev1.VolumeAttachment)
		return ok && attachment.Spec.Attacher == v1alpha1.CSIDriverName
	})
	return builder.ControllerManagedBy(mgr).
		For(&storagev1.VolumeAttachment{}, builder.WithPredicates(ours)).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](250*time.Millisecond, 15*time.Second),
		}).
		Complete(a)
}

// Reconcile attaches or detaches one volume.
func (a *Attacher) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	attachment := &storagev1.VolumeAttachment{}
	if err := a.API.Get(ctx, request.NamespacedName, attachment); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var err error
	switch {
	case attachment.DeletionTimestamp == nil && !attachment.Status.Attached:
		err = a.report(ctx, attachment, &attachment.Status.AttachError, a.attach(ctx, attachment))
	case attachment.DeletionTimestamp != nil && controllerutil.ContainsFinalizer(attachment, finalizer):
		err = a.report(ctx, attachment, &attachment.Status.DetachError, a.detach(ctx, attachment))
	}
	return reconcile.Result{}, err
}

func (a *Attacher) attach(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	name := attachment.Spec.Source.PersistentVolumeName
	if name == nil {
		return errors.New("inline volumes are not supported. Use a PersistentVolumeClaim")
	}
	pv := &corev1.PersistentVolume{}
	if err := a.API.Get(ctx, client.ObjectKey{Name: *name}, pv); err != nil {
		return err
	}
	if pv.Spec.CSI == nil || pv.Spec.CSI.Driver != v1alpha1.CSIDriverName {
		return fmt.Errorf("the driver of PersistentVolume %q is not %s", pv.Name, v1alpha1.CSIDriverName)
	}
	if before := attachment.DeepCopy(); controllerutil.AddFinalizer(attachment, finalizer) {
		metav1.SetMetaDataAnnotation(&attachment.ObjectMeta, volumeAnnotation, pv.Spec.CSI.VolumeHandle)
		if err := a.API.Patch(ctx, attachment, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
			return err
		}
	}

	call, cancel := context.WithTimeout(ctx, a.Patience)
	defer cancel()
	published, err := a.Controller.ControllerPublishVolume(call, &csi.ControllerPublishVolumeRequest{
		VolumeId:         attachment.Annotations[volumeAnnotation],
		NodeId:           attachment.Spec.NodeName,
		VolumeCapability: capabilityOf(&pv.Spec),
	})
	if err != nil {
		return err
	}
	patch := client.MergeFrom(attachment.DeepCopy())
	attachment.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: published.GetPublishContext()}
	return a.API.Status().Patch(ctx, attachment, patch)
}

func (a *Attacher) detach(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	call, cancel := context.WithTimeout(ctx, a.Patience)
	defer cancel()
	if _, err := a.Controller.ControllerUnpublishVolume(call, &csi.ControllerUnpublishVolumeRequest{
		VolumeId: attachment.Annotations[volumeAnnotation],
		NodeId:   attachment.Spec.NodeName,
	}); err != nil {
		return err
	}
	// Another finalizer may keep the object, and it must not say then that it is attached.
	patch := client.MergeFrom(attachment.DeepCopy())
	attachment.Status = storagev1.VolumeAttachmentStatus{}
	if err := a.API.Status().Patch(ctx, attachment, patch); err != nil {
		return err
	}
	patch = client.MergeFromWithOptions(attachment.DeepCopy(), client.MergeFromWithOptimisticLock{})
	controllerutil.RemoveFinalizer(attachment, finalizer)
	return client.IgnoreNotFound(a.API.Patch(ctx, attachment, patch))
}

// report writes a failure into field, from where Kubernetes copies it to the pod's events. It skips
// a repeat, because the write would start the next try at once.
func (a *Attacher) report(ctx context.Context, attachment *storagev1.VolumeAttachment, field **storagev1.VolumeError, failure error) error {
	if failure == nil {
		return nil
	}
	message := status.Convert(failure).Message()
	message = message[:min(len(message), longestMessage)]
	if *field != nil && (*field).Message == message {
		return failure
	}
	patch := client.MergeFrom(attachment.DeepCopy())
	*field = &storagev1.VolumeError{Time: metav1.Now(), Message: message}
	return errors.Join(failure, client.IgnoreNotFound(a.API.Status().Patch(ctx, attachment, patch)))
}

func capabilityOf(pv *corev1.PersistentVolumeSpec) *csi.VolumeCapability {
	mode := csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	if slices.Contains(pv.AccessModes, corev1.ReadWriteMany) {
		mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	} else if slices.Equal(pv.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}) {
		// Beside ReadWriteOnce, nothing here tells a node that reads from one that writes.
		mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	}
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: pv.CSI.FSType}},
	}
	if pv.VolumeMode != nil && *pv.VolumeMode == corev1.PersistentVolumeBlock {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return capability
}
