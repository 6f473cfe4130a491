package view

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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
	// Of the attachment that has the fewest. Both are 0 for a volume that is not attached.
	Paths        int `json:"paths"`
	PlannedPaths int `json:"plannedPaths"`
	// How many of them its host has connected to. 0 also where that is unknown.
	Connections int `json:"connections,omitempty"`
	Content     `json:",inline"`
	// The nodes that its I/O may be going through.
	Gateways []string `json:"-"`
}

// Title names it as its user knows it.
func (v Volume) Title() string {
	if v.Claim == "" {
		return v.Name
	}
	return v.Namespace + "/" + v.Claim
}

// Content counts one copy, before compression and dedupe. Both figures are nil while they are unknown.
type Content struct {
	// All that it reads.
	DataBytes *int64 `json:"dataBytes"`
	// What deleting it would free.
	ExclusiveBytes *int64 `json:"exclusiveBytes"`
	// They are estimates.
	Sampled bool `json:"sampled,omitempty"`
	// Set when they are as old as this.
	StaleSince time.Time `json:"staleSince,omitzero"`
}

func (c *Cluster) content(object *v1alpha1.Volume) Content {
	usage := object.Status.Usage
	content := Content{Sampled: usage.Count == v1alpha1.CountSampled, StaleSince: c.staleSince(usage.StaleSince)}
	// The operator spares itself a write for a new volume that is empty.
	if usage.Count != "" || object.Spec.Origin == nil && usage.HeldBytes == 0 && content.StaleSince.IsZero() {
		content.DataBytes, content.ExclusiveBytes = &usage.DataBytes, &usage.ExclusiveBytes
	}
	return content
}

// stateOf is that of a volume or a snapshot.
func (c *Cluster) stateOf(object *v1alpha1.Volume, group copies) State {
	if isShutDown(object) {
		return Unavailable
	}
	state := worse(group.state(), c.accessState(object))
	if ready := meta.FindStatusCondition(object.Status.Conditions, v1alpha1.ConditionReady); ready != nil && ready.Status == metav1.ConditionFalse {
		if ready.Reason == "Pending" || ready.Reason == v1alpha1.ReasonLate {
			return worse(state, Pending)
		}
		return Unavailable
	}
	return state
}

// ClaimOf gives the Volume of a PersistentVolume of Orlop's, and its claim. Both are empty for one that has no claim now.
func ClaimOf(persistent *corev1.PersistentVolume) (volume string, claim types.NamespacedName) {
	csi, ref, phase := persistent.Spec.CSI, persistent.Spec.ClaimRef, persistent.Status.Phase
	if csi == nil || csi.Driver != v1alpha1.CSIDriverName || ref == nil || phase == corev1.VolumeReleased || phase == corev1.VolumeFailed {
		return "", claim
	}
	return csi.VolumeHandle, types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
}

func claimsOf(persistent []corev1.PersistentVolume) map[string]types.NamespacedName {
	claims := map[string]types.NamespacedName{}
	for i := range persistent {
		volume, claim := ClaimOf(&persistent[i])
		claims[volume] = claim
	}
	return claims
}

// ListVolumes sorts by claim. That comes from the PersistentVolume, since a Volume goes on naming one that has let it go.
func (c *Cluster) ListVolumes(persistent []corev1.PersistentVolume, pods []corev1.Pod) []Volume {
	claims, users, list := claimsOf(persistent), usersOf(pods), []Volume{}
	for i, group := range c.allCopies(c.Volumes) {
		object := &c.Volumes[i]
		own := claims[object.Name]
		volume := Volume{
			Name: object.Name, Namespace: own.Namespace, Claim: own.Name, Pods: users[own], State: c.stateOf(object, group), Content: c.content(object),
			SizeBytes: object.Spec.SizeBytes, HeldBytes: object.Status.Usage.HeldBytes, Copies: group.least, ReplicationFactor: group.planned,
		}
		volume.Paths, volume.PlannedPaths = pathsOf(object)
		for _, attachment := range object.Spec.Attachments {
			volume.Nodes = append(volume.Nodes, attachment.Host)
		}
		volume.Gateways, volume.Connections = c.gatewaysOf(object), connectionsOf(object)
		list = append(list, volume)
	}
	slices.SortFunc(list, func(a, b Volume) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Name, b.Name))
	})
	return list
}

func usersOf(pods []corev1.Pod) map[types.NamespacedName][]string {
	users := map[types.NamespacedName][]string{}
	for i := range pods {
		pod := &pods[i]
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			used := types.NamespacedName{Namespace: pod.Namespace}
			if volume.PersistentVolumeClaim != nil {
				used.Name = volume.PersistentVolumeClaim.ClaimName
			} else if volume.Ephemeral != nil {
				used.Name = pod.Name + "-" + volume.Name
			}
			if used.Name != "" && !slices.Contains(users[used], pod.Name) {
				users[used] = append(users[used], pod.Name)
			}
		}
	}
	return users
}
