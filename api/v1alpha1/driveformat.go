package v1alpha1

import "fmt"

// DriveFormat is the format that this release's engine writes. It converts older drives as it opens them, for good.
const DriveFormat = 2

// ReasonAwaitsOrder means that drives have an older format, and spec.driveFormat has not ordered their conversion.
// It is a reason of a StorageCluster's UpToDate condition, and of a StorageNode's Ready.
const ReasonAwaitsOrder = "AwaitsOrder"

// MayConvert is true once the conversion to DriveFormat has been ordered.
func (c *StorageCluster) MayConvert() bool {
	return max(c.Spec.DriveFormat, c.Status.DriveFormat) >= DriveFormat
}

// ConversionAdvice ends a message with the command that gives the order. That can also unset other fields of the spec.
func ConversionAdvice(cluster string, unset ...string) string {
	spec := fmt.Sprintf(`"driveFormat":%d`, DriveFormat)
	for _, field := range unset {
		spec += fmt.Sprintf(",%q:null", field)
	}
	return fmt.Sprintf(`After the order there is no way back to the old release. To give it, run: kubectl patch storagecluster %s --type merge -p '{"spec":{%s}}'`, cluster, spec)
}
