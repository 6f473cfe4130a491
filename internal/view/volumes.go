package view

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// Volume is a volume with what uses it.
type Volume struct {
	Name string `json:"name"`
	// Of its PersistentVolumeClaim. Both are empty where it has none.
	Namespace         string   `json:"namespace,omitempty"`
	Claim             string   `json:"claim,omitempty"`
	Pods              []string `json:"pods,omitempty"`
	Nodes             []string `json:"nodes,omitempty"`
	State             State    `json:"state"`
	SizeBytes         int64    `json:"sizeBytes"`
	HeldBytes         int64    `json:"heldBytes"`
	Copies            int      `json:"copies"`
	ReplicationFactor int      `json:"replicationFactor"`
}

// Title names it as its user knows it.
func (v Volume) Title() string {
	if v.Claim == "" {
		return v.Name
	}
	return v.Namespace + "/" + v.Claim
}

type claim struct{ namespace, name string }

// ListVolumes sorts by claim. That comes from the PersistentVolume, since a retained one can pass to another claim.
func (c *Cluster) ListVolumes(persistent []corev1.PersistentVolume, pods []corev1.Pod) []Volume {
	claims := map[string]claim{}
	for i := range persistent {
		csi, ref := persistent[i].Spec.CSI, persistent[i].Spec.ClaimRef
		if csi != nil && csi.Driver == v1alpha1.CSIDriverName && ref != nil && persistent[i].Status.Phase != corev1.VolumeReleased {
			claims[csi.VolumeHandle] = claim{ref.Namespace, ref.Name}
		}
	}
	users, list := usersOf(pods), []Volume{}
	for i, group := range c.allCopies() {
		object := &c.Volumes[i]
		own := claims[object.Name]
		volume := Volume{
			Name: object.Name, Namespace: own.namespace, Claim: own.name, Pods: users[own], State: group.state(),
			SizeBytes: object.Spec.SizeBytes, HeldBytes: object.Status.Usage.HeldBytes, Copies: group.least, ReplicationFactor: group.planned,
		}
		for _, attachment := range object.Spec.Attachments {
			volume.Nodes = append(volume.Nodes, attachment.Host)
		}
		list = append(list, volume)
	}
	slices.SortFunc(list, func(a, b Volume) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Name, b.Name))
	})
	return list
}

func usersOf(pods []corev1.Pod) map[claim][]string {
	users := map[claim][]string{}
	for i := range pods {
		pod := &pods[i]
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			used := claim{namespace: pod.Namespace}
			if volume.PersistentVolumeClaim != nil {
				used.name = volume.PersistentVolumeClaim.ClaimName
			} else if volume.Ephemeral != nil {
				used.name = pod.Name + "-" + volume.Name
			}
			if used.name != "" && !slices.Contains(users[used], pod.Name) {
				users[used] = append(users[used], pod.Name)
			}
		}
	}
	return users
}
