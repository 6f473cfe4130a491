package catalog

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/api/meta"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/convert"
)

const maxNewerGateways = 100

// newerGateways lists the engine's gateways for each Volume that a restore of etcd has left behind in
// nothing else. The operator brings such a Volume up to date from them.
func newerGateways(ctx context.Context, engine *engineclient.Client, volumes []*v1alpha1.Volume) (all []v1alpha1.NewerGateways, err error) {
	older := slices.DeleteFunc(slices.Clone(volumes), func(volume *v1alpha1.Volume) bool {
		ready := meta.FindStatusCondition(volume.Status.Conditions, v1alpha1.ConditionReady)
		return len(volume.Spec.Attachments) == 0 || ready == nil || ready.Reason != v1alpha1.ReasonOlderThanData
	})
	if len(older) == 0 {
		return nil, nil
	}
	catalog, err := engine.Catalog(ctx)
	held := map[uint64]*enginepb.Volume{}
	for _, volume := range catalog.GetVolumes() {
		held[volume.GetId()] = volume
	}
	for _, volume := range older {
		if newer := gatewaysBeyond(volume, held[volume.Spec.ID.Uint64()]); newer != nil && len(all) < maxNewerGateways {
			all = append(all, *newer)
		}
	}
	return all, err
}

// gatewaysBeyond is nil unless the engine's volume is later, and differs in nothing but gateways and hosts' addresses.
func gatewaysBeyond(volume *v1alpha1.Volume, held *enginepb.Volume) *v1alpha1.NewerGateways {
	sent := convert.EngineVolume(volume)
	if held.GetRevision() <= sent.GetRevision() || len(held.GetAttachments()) != len(sent.GetAttachments()) {
		return nil
	}
	newer := &v1alpha1.NewerGateways{ID: volume.Spec.ID, Generation: volume.Generation, Revision: int64(held.GetRevision())}
	// An engine does not store Taken.
	sent.Revision, sent.Taken = held.GetRevision(), false
	for i, later := range held.GetAttachments() {
		sent.Attachments[i].Gateways, sent.Attachments[i].HostAddresses = later.GetGateways(), later.GetHostAddresses()
		newer.Attachments = append(newer.Attachments, v1alpha1.AttachmentGateways{Gateways: later.GetGateways(), HostAddresses: later.GetHostAddresses()})
	}
	if !proto.Equal(sent, held) {
		return nil
	}
	return newer
}
