package assess

import (
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// CaughtUp is the volume as the engines have it, where a restore of etcd took only changes of gateways from it.
// Otherwise it is nil.
//
// Once stored, it has the very revision that they hold, and no higher. So it can never outrank a later change that
// some node has yet to report.
func (o *ObservedGateways) CaughtUp() *v1alpha1.Volume {
	var newest v1alpha1.NewerGateways
	for _, member := range o.Map.Spec.Members {
		report := o.Reports.of(member)
		if report == nil {
			continue
		}
		for _, newer := range report.NewerGateways {
			if newer.ID == o.Volume.Spec.ID && newer.Generation == o.Volume.Generation && newer.Revision > newest.Revision {
				newest = newer
			}
		}
	}
	missed := newest.Revision - int64(o.Volume.Revision())
	if missed <= 0 || len(newest.Attachments) != len(o.Volume.Spec.Attachments) {
		return nil
	}
	next := o.Volume.DeepCopy()
	// The update itself raises the generation by one.
	next.Spec.SkippedRevisions += missed - 1
	for i, held := range newest.Attachments {
		attachment := &next.Spec.Attachments[i]
		attachment.Gateways, attachment.HostAddresses = slices.Clone(held.Gateways), slices.Clone(held.HostAddresses)
	}
	return next
}
