package view

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"orlop.io/orlop/api/v1alpha1"
)

// Snapshot is a snapshot with what it was taken of.
type Snapshot struct {
	Name string `json:"name"`
	// Of its VolumeSnapshot. Where it has none, the namespace is that of its source's claim.
	Namespace      string `json:"namespace,omitempty"`
	VolumeSnapshot string `json:"volumeSnapshot,omitempty"`
	// The Volume that it was taken of, whether that is gone, and the claim that it has now.
	Source        string    `json:"source"`
	SourceDeleted bool      `json:"sourceDeleted,omitempty"`
	Claim         string    `json:"claim,omitempty"`
	State         State     `json:"state"`
	Created       time.Time `json:"created"`
	SizeBytes     int64     `json:"sizeBytes"`
	Content       `json:",inline"`
}

// ListSnapshots takes the VolumeSnapshots by their Snapshots' names. It sorts by source, and then the oldest first.
func (c *Cluster) ListSnapshots(snapshots []v1alpha1.Snapshot, owners map[string]types.NamespacedName, persistent []corev1.PersistentVolume) []Snapshot {
	var objects []v1alpha1.Volume
	for i := range snapshots {
		if object := snapshots[i].AsVolume(); c.has(object) {
			objects = append(objects, *object)
		}
	}
	claims, sources, list := claimsOf(persistent), map[v1alpha1.ID]string{}, []Snapshot{}
	for i := range c.Volumes {
		sources[c.Volumes[i].Spec.ID] = c.Volumes[i].Name
	}
	for i, group := range c.allCopies(objects) {
		object := &objects[i]
		source, exists := sources[object.Spec.Origin.VolumeID]
		owner, claim := owners[object.Name], claims[source]
		list = append(list, Snapshot{
			Name: object.Name, Namespace: cmp.Or(owner.Namespace, claim.Namespace), VolumeSnapshot: owner.Name,
			Source: cmp.Or(source, object.Spec.Origin.Name), SourceDeleted: !exists, Claim: claim.Name,
			State: c.stateOf(object, group), Created: object.CreationTimestamp.Time, SizeBytes: object.Spec.SizeBytes, Content: c.content(object),
		})
	}
	slices.SortFunc(list, func(a, b Snapshot) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Source, b.Source),
			a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	return list
}
