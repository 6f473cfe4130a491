package resources

import (
	"crypto/sha256"
	"fmt"
	"math/bits"
	"strconv"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/capacity"
)

// Capacities tell the scheduler where a class's volumes fit. A pinned class has one for each node.
func Capacities(class *storagev1.StorageClass, pool *capacity.Pool, namespace string) (all []*storagev1.CSIStorageCapacity) {
	// A wrong value is the provisioner's to report, which it can only once a pod is scheduled.
	copies, _ := strconv.ParseInt(class.Parameters["replicationFactor"], 10, 32)
	like := &v1alpha1.VolumeSpec{ReplicationFactor: int32(copies), Reserve: class.Parameters["reserve"] == "true"}
	if copies < 1 || copies > 3 {
		like.ReplicationFactor = pool.Cluster.Spec.ReplicationFactor
	}
	add := func(node string, where map[string]string) {
		all = append(all, &storagev1.CSIStorageCapacity{
			ObjectMeta: metav1.ObjectMeta{
				Name: fmt.Sprintf("orlop-%.10x", sha256.Sum256([]byte(class.Name+"/"+node))), Namespace: namespace,
				Labels: Labels(), OwnerReferences: v1alpha1.OwnedBy("StorageCluster", pool.Cluster),
			},
			StorageClassName: class.Name, NodeTopology: &metav1.LabelSelector{MatchLabels: where},
			Capacity: coarse(pool.Free(like)), MaximumVolumeSize: coarse(pool.Largest(like)),
		})
	}
	if copies != 1 {
		add("", nil)
		return all
	}
	for _, home := range pool.OpenHomes() {
		like.Pinned = &home.Member
		add(home.Node, map[string]string{v1alpha1.TopologyKey: v1alpha1.TopologyValue(home.Node)})
	}
	return all
}

// coarse rounds down by under 1%, so that most writes to the pool cause none to the API.
func coarse(bytes int64) *resource.Quantity {
	dropped := max(20, bits.Len64(uint64(bytes))-8)
	return resource.NewQuantity(bytes>>dropped<<dropped, resource.BinarySI)
}
