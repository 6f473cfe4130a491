package controller

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
)

// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshotclasses,verbs=list
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshotclasses,resourceNames=orlop,verbs=update
// +kubebuilder:rbac:groups=groupsnapshot.storage.k8s.io,resources=volumegroupsnapshotclasses,verbs=list
// +kubebuilder:rbac:groups=groupsnapshot.storage.k8s.io,resources=volumegroupsnapshotclasses,resourceNames=orlop,verbs=update

const (
	chartSnapshotClass = "orlop"
	// The snapshot API may be installed at any time, so its objects cannot be watched.
	snapshotClassInterval = 10 * time.Second
)

// snapshotClassDefaults makes the chart's snapshot classes the driver's defaults while it has no others.
// A snapshot that names no class fails with no default, and also with two, so the chart cannot decide this.
type snapshotClassDefaults struct{ client.Client }

func (d snapshotClassDefaults) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for group, kind := range map[string]string{"snapshot": "VolumeSnapshotClass", "groupsnapshot": "VolumeGroupSnapshotClass"} {
			if err := d.choose(ctx, group, kind); ignoreStale(err) != nil && !meta.IsNoMatchError(err) && ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "Choosing the driver's default class failed", "kind", kind)
			}
		}
	}, snapshotClassInterval)
	return nil
}

func (d snapshotClassDefaults) choose(ctx context.Context, group, kind string) error {
	list, isDefault := &unstructured.UnstructuredList{}, group+".storage.kubernetes.io/is-default-class"
	list.SetGroupVersionKind(schema.GroupVersionKind{Group: group + ".storage.k8s.io", Version: "v1", Kind: kind + "List"})
	if err := d.List(ctx, list); err != nil {
		return err
	}
	classes := slices.DeleteFunc(list.Items, func(class unstructured.Unstructured) bool { return class.Object["driver"] != v1alpha1.CSIDriverName })
	i := slices.IndexFunc(classes, func(class unstructured.Unstructured) bool { return class.GetName() == chartSnapshotClass })
	if i < 0 {
		return nil
	}
	hasAnother := slices.ContainsFunc(classes, func(class unstructured.Unstructured) bool {
		return class.GetName() != chartSnapshotClass && class.GetAnnotations()[isDefault] == "true"
	})
	own := &classes[i]
	annotations := annotate(own.GetAnnotations(), []string{isDefault}, !hasAnother)
	if maps.Equal(annotations, own.GetAnnotations()) {
		return nil
	}
	own.SetAnnotations(annotations)
	return d.Update(ctx, own)
}
