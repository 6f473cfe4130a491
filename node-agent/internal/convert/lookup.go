package convert

import (
	"slices"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// FindMap is nil if the catalog has no such map.
func FindMap(catalog *enginepb.Catalog, id uint32) *enginepb.ShardMap {
	for _, m := range catalog.GetMaps() {
		if m.GetId() == id {
			return m
		}
	}
	return nil
}

// VolumesByID indexes a status's volumes by the ids that the API uses.
func VolumesByID(status *enginepb.Status) map[v1alpha1.ID]*enginepb.VolumeStatus {
	byID := make(map[v1alpha1.ID]*enginepb.VolumeStatus, len(status.GetVolumes()))
	for _, volume := range status.GetVolumes() {
		byID[v1alpha1.NewID(volume.GetId())] = volume
	}
	return byID
}

// UnlinkedPeers are the other stores to which the engine has no link.
func UnlinkedPeers(status *enginepb.Status) []*enginepb.PeerStatus {
	return slices.DeleteFunc(slices.Clone(status.GetPeers()), func(p *enginepb.PeerStatus) bool {
		return p.GetLinked() || p.GetStore() == status.GetStore()
	})
}
