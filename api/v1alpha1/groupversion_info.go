// Package v1alpha1 holds the orlop.io/v1alpha1 API. All its kinds are cluster-scoped.
//
// +kubebuilder:object:generate=true
// +groupName=orlop.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "orlop.io", Version: "v1alpha1"}

// AddToScheme registers this API's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&StorageCluster{}, &StorageClusterList{},
		&StorageNode{}, &StorageNodeList{},
		&Drive{}, &DriveList{},
		&Accelerator{}, &AcceleratorList{},
		&Volume{}, &VolumeList{},
		&Snapshot{}, &SnapshotList{},
		&ShardMap{}, &ShardMapList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
