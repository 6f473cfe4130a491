package assess

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/capacity"
	"orlop.io/orlop/operator/internal/resources"
)

// HoldsBack says whether the DaemonSet must keep its old template, and notes why. Any pod that is made from the
// new one, even in place of one that was deleted, could not serve without converting its node's drives.
// It needs MayConvert and SizeEngines.
func (o *Observed) HoldsBack(have, want *appsv1.DaemonSet, drives []v1alpha1.Drive) bool {
	hasStores := o.HasFormed() || slices.ContainsFunc(drives, resources.IsClaimed)
	if o.MayConvert || !resources.HasOldFormat(&have.Spec.Template) || !hasStores {
		return false
	}
	o.awaitOrder()
	if !resources.SameSettings(have, want) {
		o.Faults = append(o.Faults, Problemf("ChangeWaits",
			"StorageCluster %q: a change to the node pods, such as their resources or nodes, waits for the order that the UpToDate condition names. Give that, or take the change back.",
			o.Cluster.Name))
	}
	return true
}

func (o *Observed) awaitOrder() {
	name := o.Cluster.Name
	advice := v1alpha1.ConversionAdvice(name)
	// The old CRD stored its default, which cannot be told from a value that a user chose.
	if memory := o.Cluster.Spec.Memory; memory != nil && memory.Value() == capacity.BaseMemory && o.Memory.Default > capacity.BaseMemory {
		advice = "The command also unsets spec.memory, which has the old default of 1Gi, so that each engine gets " + quantity(o.Memory.Default) + ". " +
			v1alpha1.ConversionAdvice(name, "memory")
	}
	o.Held = []Problem{Problemf(v1alpha1.ReasonAwaitsOrder,
		"StorageCluster %q: the node pods stay on the old release until you order drive format %d, and give no metrics, usage or changed blocks meanwhile. "+
			"The nodes then convert their drives one by one, while volumes stay in use. %s", name, v1alpha1.DriveFormat, advice)}
}
