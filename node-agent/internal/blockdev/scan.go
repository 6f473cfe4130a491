package blockdev

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"orlop.io/orlop/api/v1alpha1"
)

// volumeModel is the NVMe model of Orlop's own volumes.
const volumeModel = "Orlop"

// Only hardware's names are listed. Loop, device-mapper, NBD, RBD and the like can hang when opened.
var diskName = regexp.MustCompile(`^(nvme\d+n\d+|(sd|vd|xvd)[a-z]+|mmcblk\d+)$`)

// Scan lists the disks and partitions in root's sys and dev folders. It opens none of them.
func Scan(root string) ([]Drive, error) { return ScanBeside(root, nil, nil) }

// ScanBeside is Scan beside a serving engine, whose path to a drive counts as the first, so that any other is barred.
// served has the paths that the engine uses, and lent the drives that SPDK's driver has.
func ScanBeside(root string, served []string, lent []Drive) ([]Drive, error) {
	entries, err := os.ReadDir(filepath.Join(root, "sys/block"))
	if err != nil {
		return nil, err
	}
	links := stablePaths(root)
	firstWithWWID := map[string]string{}
	for _, drive := range lent {
		firstWithWWID[drive.WWID] = drive.Path
	}
	var found []Drive
	for _, entry := range servedFirst(root, entries, served) {
		if !diskName.MatchString(entry.Name()) {
			continue
		}
		real, err := filepath.EvalSymlinks(filepath.Join(root, "sys/block", entry.Name()))
		if err != nil {
			continue // It has just been unplugged.
		}
		dir := sysfs(real)
		disk := dir.disk(root)
		if disk.Model == volumeModel || disk.SizeBytes == 0 {
			continue
		}
		if wwid := disk.WWID; wwid != "" {
			if first, seen := firstWithWWID[wwid]; seen {
				disk.bar(v1alpha1.ReasonUnsuitable, "is a second path to %s. Select that one.", first)
			} else {
				firstWithWWID[wwid] = disk.Path
			}
		}
		isTwin := func(d Drive) bool { return d.Identity == disk.Identity }
		if slices.ContainsFunc(found, isTwin) || slices.ContainsFunc(lent, isTwin) {
			disk.Identity += " " + disk.Path
		}
		partitions := dir.partitions(root, disk)
		disk.Partitioned = len(partitions) > 0
		found = append(append(found, disk), partitions...)
	}
	identify(found, len(links) > 0)
	for i := range found {
		found[i].StablePaths = links[filepath.Base(found[i].Path)]
		found[i].barIfSmall()
	}
	return found, nil
}

// servedFirst moves to the front the disks that are served, whole or by a partition.
// One without a WWID stays in its place, because the order decides which of two twins has the plain Identity.
func servedFirst(root string, disks []os.DirEntry, served []string) []os.DirEntry {
	var first, rest []os.DirEntry
	for _, disk := range disks {
		isOnDisk := func(path string) bool {
			name, isDevice := strings.CutPrefix(path, filepath.Join(root, "dev")+"/")
			return isDevice && (name == disk.Name() || sysfs(filepath.Join(root, "sys/block", disk.Name(), name)).text("partition") != "")
		}
		if slices.ContainsFunc(served, isOnDisk) && sysfs(filepath.Join(root, "sys/block", disk.Name())).wwid() != "" {
			first = append(first, disk)
		} else {
			rest = append(rest, disk)
		}
	}
	return append(first, rest...)
}

// stablePaths maps kernel names to udev's links. Without udev there are none.
func stablePaths(root string) map[string][]string {
	links := map[string][]string{}
	for _, kind := range []string{"by-id", "by-path", "by-partuuid", "by-partlabel"} {
		entries, _ := os.ReadDir(filepath.Join(root, "dev/disk", kind))
		for _, entry := range entries {
			link := filepath.Join("/dev/disk", kind, entry.Name())
			if target, err := os.Readlink(filepath.Join(root, link)); err == nil {
				links[filepath.Base(target)] = append(links[filepath.Base(target)], link)
			}
		}
	}
	return links
}

// sysfs is a device's folder.
type sysfs string

// bytes is empty for an attribute that this kind of device lacks.
func (s sysfs) bytes(name string) []byte {
	content, _ := os.ReadFile(filepath.Join(string(s), name))
	return content
}

func (s sysfs) text(name string) string { return tidy(s.bytes(name)) }

func (s sysfs) number(name string) int64 {
	value, _ := strconv.ParseInt(s.text(name), 10, 64)
	return value
}

func tidy(raw []byte) string {
	return strings.Trim(strings.ToValidUTF8(string(raw), "?"), " \t\n\x00")
}

func (s sysfs) wwid() string { return cmp.Or(s.text("wwid"), s.text("device/wwid")) }

func (s sysfs) isHeld() bool {
	holders, _ := os.ReadDir(filepath.Join(string(s), "holders"))
	return len(holders) > 0
}

// sizeBytes reads a count that is in 512-byte units whatever the sector size.
func (s sysfs) sizeBytes() int64 { return s.number("size") * 512 }

func (s sysfs) disk(root string) Drive {
	path := "/dev/" + filepath.Base(string(s))
	disk := Drive{
		Type: v1alpha1.DriveDisk, Path: path, LocalPath: filepath.Join(root, path),
		Model:      cmp.Or(s.ataModel(), s.text("device/model")),
		Serial:     cmp.Or(s.text("device/serial"), s.text("serial"), s.scsiSerial()),
		WWID:       s.wwid(),
		Firmware:   cmp.Or(s.text("device/firmware_rev"), s.text("device/rev")),
		SizeBytes:  s.sizeBytes(),
		SectorSize: int32(s.number("queue/logical_block_size")),
		Transport:  s.transport(),
		Rotational: s.number("queue/rotational") == 1,
		PCI:        s.pciAddress(),
		Held:       s.isHeld(),
	}
	disk.Identity, disk.VolumeKind = cmp.Or(disk.WWID, disk.Serial, path), s.volumeKind(root, &disk)
	switch {
	// An NVMe drive is local only on evidence, because one that lost its network has no controller to ask.
	case disk.Transport == v1alpha1.TransportNVMe && disk.PCI == "" || remoteSCSI.MatchString(string(s)):
		disk.bar(v1alpha1.ReasonUnsuitable, "is reached over a network, and may be someone's volume. Select a local drive.")
	case s.number("ro") == 1:
		disk.bar(v1alpha1.ReasonUnsuitable, "is read-only. Select another drive.")
	case s.text("queue/zoned") == "host-managed":
		disk.bar(v1alpha1.ReasonUnsuitable, "is zoned, and takes no random writes. Select another drive.")
	case disk.SectorSize != 512 && disk.SectorSize != 4096:
		disk.bar(v1alpha1.ReasonUnsuitable, "has sectors of %d bytes. Reformat it with 512 or 4096, or select another drive.", disk.SectorSize)
	}
	return disk
}

func (s sysfs) partitions(root string, disk Drive) []Drive {
	entries, _ := os.ReadDir(string(s))
	var partitions []Drive
	for _, entry := range entries {
		dir := sysfs(filepath.Join(string(s), entry.Name()))
		if !entry.IsDir() || dir.text("partition") == "" {
			continue
		}
		partition := disk
		partition.Type, partition.Identity = v1alpha1.DrivePartition, disk.Identity+" partition "+dir.text("partition")
		partition.Path, partition.Disk, partition.Held = "/dev/"+entry.Name(), disk.Identity, dir.isHeld()
		partition.LocalPath, partition.SizeBytes = filepath.Join(root, partition.Path), dir.sizeBytes()
		if disk.Barred != nil {
			partition.Barred = new(partition.Verdictf(disk.Barred.Reason, "is a partition, and %s", disk.Barred.Message))
		}
		partitions = append(partitions, partition)
	}
	return partitions
}

var ataPort = regexp.MustCompile(`/ata\d+/`)

func (s sysfs) transport() v1alpha1.Transport {
	name := filepath.Base(string(s))
	switch path := string(s); {
	case strings.HasPrefix(name, "nvme"):
		return v1alpha1.TransportNVMe
	case strings.HasPrefix(name, "vd"):
		return v1alpha1.TransportVirtio
	case !strings.HasPrefix(name, "sd"):
		return ""
	case strings.Contains(path, "/usb"):
		return v1alpha1.TransportUSB
	case ataPort.MatchString(path):
		return v1alpha1.TransportSATA
	case strings.Contains(path, "/end_device-"):
		return v1alpha1.TransportSAS
	}
	return v1alpha1.TransportSCSI
}

// iSCSI, Fibre Channel, the kernel's own SCSI target, and USB over IP.
var remoteSCSI = regexp.MustCompile(`/(session\d+|rport-[^/]+|tcm_loop_\d+|vhci_hcd[^/]*)/`)

// pciAddress is that of an NVMe drive's controller.
func (s sysfs) pciAddress() string {
	// With native multipath the device is a subsystem, which links to its controllers.
	controllers := []string{"device"}
	entries, _ := os.ReadDir(filepath.Join(string(s), "device"))
	for _, entry := range entries {
		controllers = append(controllers, "device/"+entry.Name())
	}
	for _, controller := range controllers {
		if s.text(controller+"/transport") == "pcie" {
			return s.text(controller + "/address")
		}
	}
	return ""
}

// scsiSerial reads the Unit Serial Number page, whose header has four bytes.
func (s sysfs) scsiSerial() string {
	if page := s.bytes("device/vpd_pg80"); len(page) > 4 {
		return tidy(page[4:])
	}
	return ""
}

// ataModel gives the whole name, which the model attribute cuts to 16 characters. The ATA
// Information page holds IDENTIFY data from byte 60, with the model in words 27 to 46.
func (s sysfs) ataModel() string {
	const start, end = 60 + 2*27, 60 + 2*47
	page := s.bytes("device/vpd_pg89")
	if len(page) < end {
		return ""
	}
	for i := start; i < end; i += 2 {
		page[i], page[i+1] = page[i+1], page[i]
	}
	return tidy(page[start:end])
}
