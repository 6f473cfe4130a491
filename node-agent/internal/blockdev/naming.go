package blockdev

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"orlop.io/orlop/api/v1alpha1"
)

// Doubt says why a drive may be someone else's even if it is blank, as the rest of a sentence. Only a selector
// that names such a drive takes it. others are the node's drives that are neither blank nor Orlop's.
func (d *Drive) Doubt(others []Drive) string {
	if d.VolumeKind != "" {
		return fmt.Sprintf("it is %s, which another storage driver may have attached for a pod", d.VolumeKind)
	}
	// A system that updates itself keeps a blank partition for its next version, beside the one that it runs from.
	if i := slices.IndexFunc(others, func(other Drive) bool { return d.Disk != "" && other.Disk == d.Disk }); i >= 0 {
		return fmt.Sprintf("it shares a disk with %s, so it may be a part of the boot disk", others[i].Path)
	}
	return ""
}

// IsNamedBy says whether a selector that matches the drive means this very one.
func (d *Drive) IsNamedBy(s v1alpha1.DriveSelector) bool {
	path := strings.TrimSpace(s.Path)
	isItsPath := path == d.Path || slices.Contains(d.StablePaths, path)
	isItsSerial := d.hasOwnSerial() && strings.TrimSpace(s.Serial) == d.Serial
	return isItsPath && (isItsSerial || d.isOwnPath(path)) || isItsSerial && d.Type == v1alpha1.DriveDisk
}

// Selector is one that names the drive, as YAML.
func (d *Drive) Selector() string {
	if d.Type == v1alpha1.DriveDisk && d.hasOwnSerial() {
		return fmt.Sprintf("{serial: %q}", d.Serial)
	}
	for _, path := range slices.Concat(d.StablePaths, []string{d.Path}) {
		if d.isOwnPath(path) {
			return fmt.Sprintf("{path: %q}", path)
		}
	}
	if d.hasOwnSerial() {
		return fmt.Sprintf("{serial: %q, path: %q}", d.Serial, d.Path)
	}
	return "{path: ITS LINK IN /dev/disk/by-id}"
}

func (d *Drive) hasOwnSerial() bool { return d.Serial != "" && !d.SharesSerial }

// The links that are not made from a serial number.
var linkByWWID = regexp.MustCompile(`^/dev/disk/by-id/(nvme-(eui|uuid)\.|wwn-|scsi-[23]|google-)`)

// isOwnPath is false for a path that the next volume to be attached may get, unless the drive has no better name.
func (d *Drive) isOwnPath(path string) bool {
	switch {
	case d.VolumeKind == "" || !d.HasID || strings.HasPrefix(path, "/dev/disk/by-part"):
		return true
	case d.SharesSerial:
		return linkByWWID.MatchString(path)
	}
	return strings.HasPrefix(path, "/dev/disk/by-id/")
}

// Reasons gives each drive the reason of its Usable condition, where no engine runs and no selector names it.
func Reasons(ctx context.Context, found []Drive) []string {
	reasons := make([]string, len(found))
	var others []Drive
	for i, d := range found {
		if reasons[i] = d.reason(ctx); reasons[i] != v1alpha1.ReasonBlank && reasons[i] != v1alpha1.ReasonClaimed {
			others = append(others, d)
		}
	}
	for i, d := range found {
		if reasons[i] == v1alpha1.ReasonBlank && d.Doubt(others) != "" {
			reasons[i] = v1alpha1.ReasonNotNamed
		}
	}
	return reasons
}

func (d *Drive) reason(ctx context.Context) string {
	if d.Barred != nil {
		return d.Barred.Reason
	}
	if d.Cluster() != "" {
		if reuse, _ := d.Reuse(ctx); !reuse.IsCertain {
			return v1alpha1.ReasonClaimed
		}
	}
	if d.InUse() {
		return v1alpha1.ReasonInUse
	}
	return d.Examine(ctx).Reason
}
