package v1alpha1

import (
	"slices"
	"strings"
)

// ShutDownAnnotation is on a Volume whose filesystem has shut down or lost its journal. The node plugin
// writes it as NODE:UID,UID, with the pods that hold that filesystem, and removes it after a new mount.
const ShutDownAnnotation = "orlop.io/shut-down"

// ShutDownValue is the annotation's text.
func ShutDownValue(node string, podUIDs []string) string {
	return node + ":" + strings.Join(podUIDs, ",")
}

// ShutDown reads the annotation. The node is empty if there is none, or if the volume has left that node.
func (v *Volume) ShutDown() (node string, podUIDs []string) {
	node, pods, _ := strings.Cut(v.Annotations[ShutDownAnnotation], ":")
	if !slices.ContainsFunc(v.Spec.Attachments, func(a Attachment) bool { return a.Host == node }) {
		return "", nil
	}
	return node, strings.FieldsFunc(pods, func(r rune) bool { return r == ',' })
}
