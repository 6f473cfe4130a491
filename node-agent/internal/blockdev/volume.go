package blockdev

import (
	"path/filepath"
	"regexp"
	"strings"

	"orlop.io/orlop/api/v1alpha1"
)

// This file tells a node's own disks from those that a cloud, a hypervisor or an array may have attached
// for a pod. Nothing on the node says whose such a disk is, and it is blank until its driver formats it.

// The patterns are for a disk's vendor and model, with a space between. NVMe has no vendor.
var (
	// Compute Engine's local SSD on SCSI.
	localModel = regexp.MustCompile(`^Google EphemeralDisk$`)

	volumeModels = []struct {
		model *regexp.Regexp
		kind  string
	}{
		{regexp.MustCompile(`Amazon Elastic Block Store`), "an EBS volume"},
		{regexp.MustCompile(`^Google PersistentDisk|nvme_card-pd`), "a Compute Engine persistent disk"},
		{regexp.MustCompile(`(?i)^Msft Virtual Disk|MSFT NVMe Accelerator`), "an Azure or Hyper-V disk"},
		{regexp.MustCompile(`(?i)VMware`), "a VMware disk"},
		// Alibaba's, Oracle's and the like, and what a DPU presents as NVMe.
		{regexp.MustCompile(`(?i)block ?(stor|volume)|virtual|vdisk|QEMU HARDDISK|\bSNAP\b|\bSPDK\b`), "a virtual disk"},
	}

	// These controllers carry all of a machine's volumes as namespaces, under one serial number.
	sharedController = regexp.MustCompile(`(?i)nvme_card-pd|MSFT NVMe Accelerator|VMware.*NVMe`)
)

var (
	// Drivers find a volume by its id in the serial number. Cinder's is a UUID, which may be cut to 20 characters.
	volumeSerial = regexp.MustCompile(`^([0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-|vol-?[0-9a-f]{8}|pvc-)`)
	// Cinder, KubeVirt, oVirt and most smaller clouds attach volumes by virtio-blk or virtio-scsi, and older EC2 types by Xen.
	virtualBus = regexp.MustCompile(`/virtio\d+/|/x?vd[a-z]+$`)
	// Azure's temporary disk, on machines of the first and the second generation, as Azure's udev rules find it.
	azureTemporary = regexp.MustCompile(`/00000000-0001-[0-9a-f-]+/host|/f8b3781a-1e82-4818-a1c3-63d806ec15bb/.*:1/block/`)
)

// A cloud can give its NVMe volumes any model. So in a virtual machine, an NVMe drive is local only on evidence.
var (
	// The local drives of EC2, Compute Engine and Azure, and QEMU's drive, which Cinder and KubeVirt mark by its serial number.
	localNVMe = regexp.MustCompile(`^(Amazon EC2 NVMe Instance Storage|nvme_card\d*$|Microsoft NVMe Direct Disk|QEMU NVMe Ctrl)`)
	// The PCI vendors of drives that are passed through: Solidigm, Toshiba, Micron, Samsung, SanDisk, Western Digital,
	// Seagate, HGST, SK hynix, Kioxia and Intel.
	driveMaker = regexp.MustCompile(`^0x(025e|1179|1344|144d|15b7|1b96|1bb1|1c58|1c5c|1e0f|8086)$`)
	// Those whose cards present volumes also to a bare machine: Microsoft, Mellanox, Google, Amazon and Alibaba.
	cardMaker = regexp.MustCompile(`^0x(1414|15b3|1ae0|1d0f|1ded)$`)
)

// The number of X86_FEATURE_HYPERVISOR in the CPU's list of features.
const hypervisorFeature = ",009F"

func isUnknownNVMe(root string, disk *Drive) bool {
	sys := sysfs(filepath.Join(root, "sys"))
	vendor := sys.text("bus/pci/devices/" + disk.PCI + "/vendor")
	if disk.PCI == "" || localNVMe.MatchString(disk.Model) || driveMaker.MatchString(vendor) {
		return false
	}
	return cardMaker.MatchString(vendor) || strings.Contains(sys.text("devices/system/cpu/modalias"), hypervisorFeature)
}

// volumeKind says what kind of volume the disk may be, and is empty for a local one.
func (s sysfs) volumeKind(root string, disk *Drive) string {
	name := strings.TrimSpace(s.text("device/vendor") + " " + disk.Model)
	if localModel.MatchString(name) || azureTemporary.MatchString(string(s)) {
		return ""
	}
	for _, known := range volumeModels {
		if known.model.MatchString(name) {
			return known.kind
		}
	}
	// The TPGS bits of a SCSI inquiry: the controllers of an array set them, also over SAS.
	if inquiry := s.bytes("device/inquiry"); len(inquiry) > 5 && inquiry[5]&0x30 != 0 {
		return "a storage array's volume"
	}
	if virtualBus.MatchString(string(s)) || volumeSerial.MatchString(disk.Serial) || isUnknownNVMe(root, disk) {
		return "a virtual disk"
	}
	return ""
}

// identify notes what tells each drive from any that may later take its place.
func identify(found []Drive, hasUdev bool) {
	disks := map[string]int{}
	for _, d := range found {
		if d.Type == v1alpha1.DriveDisk && d.Barred == nil {
			disks[d.Serial]++
		}
	}
	for i := range found {
		d := &found[i]
		d.SharesSerial = d.Serial != "" && (disks[d.Serial] > 1 || sharedController.MatchString(d.Model))
		// Linux makes up a WWID of this form from the controller's serial number and the namespace's number.
		hasWWID := d.WWID != "" && !strings.HasPrefix(d.WWID, "nvme.")
		// This goes by the WWID and not by its link, which udev makes only a moment after the drive appears.
		d.HasID = d.hasOwnSerial() || hasWWID && hasUdev
	}
}
