package resources

import (
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// FormatAnnotation is on a node pod, and gives the drive format that its engine writes. Without it, that is 1.
// The chart's policy orlop-drive-format keeps it from going down.
const FormatAnnotation = "orlop.io/drive-format"

const (
	orderAnnotation  = "orlop.io/ordered-drive-format"
	memoryAnnotation = "orlop.io/default-memory"
)

// Marks are what the operator remembers on the DaemonSet itself, where a change restarts no pod. Unlike the
// cluster's status, they outlast a rollback of the CRDs and a StorageCluster that is made anew.
type Marks struct {
	// The conversion to v1alpha1.DriveFormat was ordered.
	MayConvert bool
	// The engines' memory in bytes, or 0 while the spec sets it.
	DefaultMemory int64
}

func number(annotations map[string]string, key string) int64 {
	value, _ := strconv.ParseInt(annotations[key], 10, 64)
	return value
}

// HasOldFormat is true for a pod, or a template, whose engine writes an earlier drive format than this release's.
func HasOldFormat(pod metav1.Object) bool {
	return number(pod.GetAnnotations(), FormatAnnotation) < v1alpha1.DriveFormat
}

// MarksOf ignores the marks on an old release's DaemonSet. Someone who went back to that must give the order again.
func MarksOf(set *appsv1.DaemonSet) Marks {
	if HasOldFormat(&set.Spec.Template) {
		return Marks{}
	}
	return Marks{MayConvert: number(set.Annotations, orderAnnotation) >= v1alpha1.DriveFormat, DefaultMemory: number(set.Annotations, memoryAnnotation)}
}

// Write leaves the other annotations alone.
func (m Marks) Write(set *appsv1.DaemonSet) {
	if set.Annotations == nil {
		set.Annotations = map[string]string{}
	}
	delete(set.Annotations, orderAnnotation)
	delete(set.Annotations, memoryAnnotation)
	if m.MayConvert {
		set.Annotations[orderAnnotation] = strconv.Itoa(v1alpha1.DriveFormat)
	}
	if m.DefaultMemory > 0 {
		set.Annotations[memoryAnnotation] = strconv.FormatInt(m.DefaultMemory, 10)
	}
}

// SameSettings compares what users choose about the node pods, and leaves out what comes with a release.
func SameSettings(a, b *appsv1.DaemonSet) bool {
	return equality.Semantic.DeepEqual(settings(&a.Spec.Template.Spec), settings(&b.Spec.Template.Spec))
}

func settings(pod *corev1.PodSpec) []any {
	tolerations := slices.DeleteFunc(slices.Clone(pod.Tolerations), func(t corev1.Toleration) bool { return slices.Contains(removalTolerations(), t) })
	list := []any{pod.Affinity, tolerations, pod.PriorityClassName, pod.ImagePullSecrets}
	for _, c := range pod.Containers {
		list = append(list, c.Args, c.Resources, c.VolumeMounts)
	}
	return list
}
