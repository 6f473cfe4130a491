package failover

import (
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Workload is a pod on the dead node.
type Workload struct {
	Pod *corev1.Pod
	// The names of the Volumes that it uses.
	Volumes []string
	// A claim of the pod that is not known to be Orlop's.
	ForeignClaim string
	// Why the pod is not freed. Set by Sort.
	Stays string
}

// Claims names the PersistentVolumeClaims that a pod holds.
func Claims(pod *corev1.Pod) (names []string) {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			names = append(names, pod.Name+"-"+volume.Name)
		}
	}
	return names
}

// foreignVolume names an inline volume through which the pod might still write to shared storage.
// Kinds are allowed one by one, so that one which Kubernetes adds counts as foreign.
func foreignVolume(pod *corev1.Pod) string {
	for _, v := range pod.Spec.Volumes {
		claim := v.PersistentVolumeClaim != nil || v.Ephemeral != nil
		local := v.EmptyDir != nil || v.HostPath != nil
		readOnly := v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil || v.Projected != nil || v.Image != nil
		if !claim && !local && !readOnly {
			return v.Name
		}
	}
	return ""
}

// Sort marks the pods that stay, and returns their volumes, which must not be fenced.
func Sort(workloads []Workload) sets.Set[string] {
	kept := sets.New[string]()
	for changed := true; changed; {
		changed = false
		for i := range workloads {
			if w := &workloads[i]; w.Stays == "" {
				if w.Stays = w.obstacle(kept); w.Stays != "" {
					kept, changed = kept.Insert(w.Volumes...), true
				}
			}
		}
	}
	return kept
}

func (w *Workload) obstacle(kept sets.Set[string]) string {
	unreachable := &corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute}
	switch inline := foreignVolume(w.Pod); {
	case inline != "":
		return fmt.Sprintf("Orlop cannot fence its volume %q", inline)
	case w.ForeignClaim != "":
		return fmt.Sprintf("Orlop cannot fence its claim %q", w.ForeignClaim)
	case kept.HasAny(w.Volumes...):
		return "it shares a volume with a pod that stays"
	case w.Pod.DeletionTimestamp != nil:
		return ""
	case metav1.GetControllerOf(w.Pod) == nil:
		return "no controller would make it again"
	case slices.ContainsFunc(w.Pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.TolerationSeconds == nil && t.ToleratesTaint(logr.Discard(), unreachable, false)
	}):
		return "it tolerates an unreachable node for ever"
	}
	return ""
}
