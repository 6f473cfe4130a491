// Package resources builds the objects that a StorageCluster stands for.
package resources

import (
	"cmp"
	"crypto/rand"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/hostkey"
	"orlop.io/orlop/node-agent/query"
)

// Labels mark what the operator makes.
func Labels() map[string]string {
	return map[string]string{"app.kubernetes.io/part-of": "orlop", "app.kubernetes.io/managed-by": "orlop-operator"}
}

// Secret holds a new key, and a new id unless one is adopted. It has no owner, because it must last as the drives do.
func Secret(cluster *v1alpha1.StorageCluster, namespace string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.SecretName(cluster.Name), Namespace: namespace, Labels: Labels()},
		Immutable:  new(true),
		Data: map[string][]byte{
			v1alpha1.SecretIDField:  []byte(cmp.Or(cluster.Spec.Adopt, uuid.NewString())),
			v1alpha1.SecretKeyField: []byte(rand.Text() + rand.Text()),
		},
	}
}

// QuerySecret lets the CSI controller ask agents for changed blocks, and make tickets, without the cluster's key.
func QuerySecret(cluster *v1alpha1.StorageCluster, key *corev1.Secret) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: query.SecretName, Namespace: key.Namespace, Labels: Labels(), OwnerReferences: v1alpha1.OwnedBy("StorageCluster", cluster),
		},
		Data: map[string][]byte{
			query.TokenField:     []byte(query.Token(key.Data[v1alpha1.SecretKeyField])),
			hostkey.TicketsField: hostkey.Tickets(key.Data[v1alpha1.SecretKeyField]),
		},
	}
}

// HostKeySecret holds a new host key. It has no owner, since engines outlive a StorageCluster that has volumes.
func HostKeySecret(namespace string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: hostkey.SecretName, Namespace: namespace, Labels: Labels()},
		Data:       map[string][]byte{hostkey.Field: []byte(rand.Text() + rand.Text())},
	}
}

// ShardMap is a cluster's first map. It has no owner, because it must last as the drives do.
func ShardMap(spec v1alpha1.ShardMapSpec) *v1alpha1.ShardMap {
	return &v1alpha1.ShardMap{
		ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.ShardMapName(spec.Cluster, spec.ReplicationFactor), Labels: Labels()},
		Spec:       spec,
	}
}

// StorageClass has no parameters, so its volumes take the cluster's replication factor.
func StorageClass(cluster *v1alpha1.StorageCluster) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{
			Name: v1alpha1.StorageClassName, Labels: Labels(), OwnerReferences: v1alpha1.OwnedBy("StorageCluster", cluster),
		},
		Provisioner: v1alpha1.CSIDriverName, AllowVolumeExpansion: new(true),
	}
}

// PersistentVolume offers an adopted volume to the claim that it was made for. It names no filesystem,
// so the node mounts the one that it finds.
func PersistentVolume(volume *v1alpha1.Volume) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{
		// The annotation lets the provisioner free the volume if its reclaim policy is changed to Delete.
		ObjectMeta: metav1.ObjectMeta{Name: volume.Name, Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": v1alpha1.CSIDriverName}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(volume.Spec.SizeBytes, resource.BinarySI)},
			AccessModes:                   []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			StorageClassName:              v1alpha1.StorageClassName,
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: v1alpha1.CSIDriverName, VolumeHandle: volume.Name},
			},
		},
	}
	if pinned := volume.Spec.Pinned; pinned != nil {
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: v1alpha1.TopologyKey, Operator: corev1.NodeSelectorOpIn, Values: []string{v1alpha1.TopologyValue(pinned.Node)}},
			},
		}}}}
	}
	if volume.Spec.Claim.Block {
		pv.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	if claim := volume.Spec.Claim; claim.Name != "" {
		pv.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name}
	}
	return pv
}
