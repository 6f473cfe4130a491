package assess

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"orlop.io/orlop/api/v1alpha1"
)

// agreed is the generation up to which fences hold in the whole cluster (P4), and whether a snapshot or a clone
// is taken there.
//
// Each engine reports only its own part, and none knows whether its map is still the API's, so the operator adds
// the parts up. The simulator models this rule, and testdata/fences.txt holds both to the same cases.
func (o *ObservedVolume) agreed() (fenced int64, taken bool) {
	volume, spec := o.Volume, &o.Map.Spec
	fenced, taken = volume.Generation, volume.Spec.Origin != nil
	for _, member := range o.witnesses() {
		report := o.report(member)
		// Reports under different versions do not add up: a shard may have moved between them.
		if held := o.Reports.of(member).MapReport(spec.ReplicationFactor); held.Version != spec.Version || held.Stamp != spec.Stamp() {
			report = v1alpha1.VolumeReport{}
		}
		fenced, taken = min(fenced, report.Fenced), taken && report.Taken
	}
	// Only that store could serve another host, and it would have this generation by then.
	if pinned := volume.Spec.Pinned; pinned != nil && len(volume.Spec.Attachments) == 0 && (o.storeIsGone || !o.isUp(pinned.Node)) {
		fenced = volume.Generation
	}
	return fenced, taken
}

// witnesses are the stores that are active or in sync. Any other learns of fences and deletes before
// it serves again. One that is no member has no node, and so no report.
func (o *ObservedVolume) witnesses() []v1alpha1.Member {
	spec := &o.Map.Spec
	stores := sets.New(spec.Active...)
	for _, shard := range spec.Shards {
		stores.Insert(shard.InSync...)
	}
	var witnesses []v1alpha1.Member
	for _, member := range spec.Members {
		if stores.Has(member.Store) {
			witnesses = append(witnesses, member)
			stores.Delete(member.Store)
		}
	}
	for _, store := range sets.List(stores) {
		witnesses = append(witnesses, v1alpha1.Member{Store: store})
	}
	return witnesses
}
