// Package blockdev finds a node's disks, partitions and drive files, and finds out whether they hold anyone's data.
package blockdev

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"orlop.io/orlop/api/v1alpha1"
)

// MinBytes is the size of the smallest drive that an engine takes.
const MinBytes = 256 << 20

// Drive is a disk, a partition or a file.
type Drive struct {
	// Identity outlasts a reboot where the drive has a WWID or a serial number.
	Identity string
	Type     v1alpha1.DriveType
	// Path is the drive's name on the node, and LocalPath is where the agent and the engine open it.
	Path, LocalPath string
	StablePaths     []string
	Model, Serial   string
	WWID            string
	Firmware        string
	SizeBytes       int64
	SectorSize      int32
	Transport       v1alpha1.Transport
	Rotational      bool
	// Partitioned is true for a disk on which the kernel knows partitions.
	Partitioned bool
	// Disk is the Identity of a partition's disk.
	Disk string
	// Held is true while RAID or device-mapper has a device on top of it.
	Held bool
	// VolumeKind is set, such as to "an EBS volume", for a drive that another driver may have attached.
	VolumeKind string
	// SharesSerial is true where other disks have the same serial number, or may get it.
	SharesSerial bool
	// HasID is true where a serial number or a link can tell it from the next drive in its place.
	HasID bool
	// Barred, when set, is why the drive is never opened.
	Barred *Verdict
	// PCI is the address of an NVMe drive's controller.
	PCI string
	// VFIOPath, when set, is how the engine reaches it instead of LocalPath.
	VFIOPath string
	// FormerPath is set while SPDK's driver has the drive. Path is then VFIOPath, and there is no LocalPath.
	FormerPath string
}

// EnginePath is the engine's name for the drive.
func (d *Drive) EnginePath() string { return cmp.Or(d.VFIOPath, d.LocalPath) }

// Verdict is a reason of a Drive's Usable condition, and its message.
type Verdict struct {
	Reason  string
	Message string
}

// Verdictf makes a verdict whose message starts with the drive's path.
func (d *Drive) Verdictf(reason, format string, args ...any) Verdict {
	return Verdict{Reason: reason, Message: d.Path + " " + fmt.Sprintf(format, args...)}
}

// bar keeps the first cause.
func (d *Drive) bar(reason, format string, args ...any) {
	if d.Barred == nil {
		d.Barred = new(d.Verdictf(reason, format, args...))
	}
}

func (d *Drive) barIfSmall() {
	if d.SizeBytes < MinBytes {
		d.bar(v1alpha1.ReasonUnsuitable, "has a size of %s, and a drive needs 256Mi. Select a larger one.", resource.NewQuantity(d.SizeBytes, resource.BinarySI))
	}
}

// Matches says whether the drive meets every field of the selector.
func (d *Drive) Matches(s v1alpha1.DriveSelector) bool {
	if s.File != nil || d.Type == v1alpha1.DriveFile {
		return s.File != nil && d.Type == v1alpha1.DriveFile && filepath.Clean(s.File.Path) == d.Path
	}
	// A partition with no signature may still be a boot loader's, so it must be asked for by name.
	if s == (v1alpha1.DriveSelector{}) || d.Type == v1alpha1.DrivePartition && s.Path == "" {
		return false
	}
	hasPath := func(path string) bool { return glob(s.Path, path) }
	return glob(s.Model, d.Model) && glob(s.Serial, d.Serial) &&
		(!s.Auto || d.Merit() != "") &&
		(hasPath(cmp.Or(d.FormerPath, d.Path)) || slices.ContainsFunc(d.StablePaths, hasPath)) &&
		(s.MinSize == nil || s.MinSize.CmpInt64(d.SizeBytes) <= 0) &&
		(s.MaxSize == nil || s.MaxSize.CmpInt64(d.SizeBytes) >= 0) &&
		(s.Transport == "" || s.Transport == d.Transport) &&
		(s.Rotational == nil || *s.Rotational == d.Rotational)
}

var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".")

// glob knows only * and ?, because slashes and brackets are plain text in a model's name. An
// empty pattern is a field that was not set.
func glob(pattern, text string) bool {
	if pattern == "" {
		return true
	}
	matched, err := regexp.MatchString("(?s)^"+wildcards.Replace(regexp.QuoteMeta(strings.TrimSpace(pattern)))+"$", text)
	return err == nil && matched
}
