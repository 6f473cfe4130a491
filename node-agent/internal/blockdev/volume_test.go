package blockdev

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	onPCI     = "pci0000:00/0000:00:04.0/"
	onVirtio  = onPCI + "virtio1/"
	onVMBus   = "LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00/"
	scsiDisk  = "host0/target0:0:0/0:0:0:1/block/sdb"
	nvmeDisk  = onPCI + "nvme/nvme1/nvme1n1"
	sasDisk   = onPCI + "host1/port-1:0/end_device-1:0/target1:0:0/1:0:0:0/block/sdb"
	cinderID  = "3f1c9e52-7a0b-4c6d-9"
	byID      = "/dev/disk/by-id/"
	ebsModel  = "Amazon Elastic Block Store"
	azureNVMe = "MSFT NVMe Accelerator v1.0"
)

func nvme(model, serial string, more ...string) []string {
	return append(more, "device/transport=pcie\n", "device/address=0000:00:04.0\n", fmt.Sprintf("device/model=%-40s\n", model), fmt.Sprintf("device/serial=%-20s\n", serial))
}

func scsi(vendor, model string, more ...string) []string {
	return append(more, fmt.Sprintf("device/vendor=%-8s\n", vendor), fmt.Sprintf("device/model=%-16s\n", model))
}

func TestVolumesAreToldFromLocalDrives(t *testing.T) {
	for name, c := range map[string]struct {
		dir        string
		attributes []string
		kind       string
	}{
		"EBS":                    {nvmeDisk, nvme(ebsModel, "vol0fab1d5e3f72a5e23"), "EBS"},
		"EBS under Xen":          {"vbd-268445184/block/xvdba", nil, "virtual"},
		"PD on SCSI":             {onVirtio + scsiDisk, scsi("Google", "PersistentDisk"), "persistent disk"},
		"PD on NVMe":             {nvmeDisk, nvme("nvme_card-pd", "nvme_card-pd"), "persistent disk"},
		"Azure on SCSI":          {onVMBus + "f8b3781b-1e82-4818-a1c3-63d806ec15bb/" + scsiDisk, scsi("Msft", "Virtual Disk"), "Azure"},
		"Azure on NVMe":          {nvmeDisk, nvme(azureNVMe, "SN: 00000"), "Azure"},
		"Cinder on virtio":       {onVirtio + "block/vdb", []string{"serial=" + cinderID}, "virtual"},
		"Cinder on SATA":         {onPCI + "ata2/" + scsiDisk, scsi("ATA", "QEMU HARDDISK"), "virtual"},
		"Cinder's id on any bus": {nvmeDisk, nvme("QEMU NVMe Ctrl", cinderID), "virtual"},
		"vSphere on SCSI":        {onPCI + scsiDisk, scsi("VMware", "Virtual disk"), "VMware"},
		"vSphere on NVMe":        {nvmeDisk, nvme("VMware Virtual NVMe Disk", "VMware NVME_0000"), "VMware"},
		"Alibaba":                {nvmeDisk, nvme("Alibaba Cloud Elastic Block Storage", "2zeavftaydf47iwtfa4g"), "virtual"},
		"DigitalOcean":           {onVirtio + scsiDisk, scsi("DO", "Volume"), "virtual"},
		"an array on SAS":        {sasDisk, scsi("DellEMC", "ME5", "device/inquiry=\x00\x00\x06\x12\x5b\x10"), "array"},
		"EC2's instance storage": {nvmeDisk, nvme("Amazon EC2 NVMe Instance Storage", "AWS1032495F0D628878C"), ""},
		"Google's SSD on SCSI":   {onVirtio + scsiDisk, scsi("Google", "EphemeralDisk"), ""},
		"Google's SSD on NVMe":   {nvmeDisk, nvme("nvme_card", "nvme_card"), ""},
		"Google's numbered SSD":  {nvmeDisk, nvme("nvme_card3", "nvme_card3"), ""},
		"Azure's local NVMe":     {nvmeDisk, nvme("Microsoft NVMe Direct Disk v2", "951004dfa7cd36a20001"), ""},
		"Azure's temporary disk": {onVMBus + "f8b3781a-1e82-4818-a1c3-63d806ec15bb/" + scsiDisk, scsi("Msft", "Virtual Disk"), ""},
		"and on older machines":  {onVMBus + "00000000-0001-8899-0000-000000000000/" + scsiDisk, scsi("Msft", "Virtual Disk"), ""},
		"the lab's drives":       {nvmeDisk, nvme("QEMU NVMe Ctrl", "capacity-1"), ""},
		"Optane":                 {nvmeDisk, nvme("INTEL SSDPE21K375GA", "PHKE1"), ""},
		"a SAS drive":            {sasDisk, scsi("SEAGATE", "ST4000NM0023", "device/inquiry=\x00\x00\x06\x12\x8b\x01"), ""},
		"a RAID card's volume":   {onPCI + scsiDisk, scsi("HPE", "LOGICAL VOLUME"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			root, disk, _ := fakeRoot(t)
			disk(c.dir, append(c.attributes, "p1/partition=1\n", "p1/size=2000000\n")...)
			found := scanned(t, root)
			require.Len(t, found, 2)
			for _, drive := range found {
				require.Nil(t, drive.Barred, "a claimed one must go on opening")
				require.Equal(t, c.kind == "", drive.Doubt(nil) == "", drive.Doubt(nil))
				require.Contains(t, drive.Doubt(nil), c.kind)
			}
		})
	}
}

func TestAnUnknownNVMeDriveIsLocalOnlyOnEvidence(t *testing.T) {
	for name, c := range map[string]struct {
		model, vendor      string
		isVirtual, isLocal bool
	}{
		"an unknown cloud's volume":    {model: "Acme Disk", vendor: "0xabcd", isVirtual: true},
		"a card's, on a bare machine":  {model: "Acme Disk", vendor: "0x15b3"},
		"a small maker's drive":        {model: "Acme Disk", vendor: "0xabcd", isLocal: true},
		"a drive that is passed on":    {model: "MZWLJ7T6HALA", vendor: "0x144d", isVirtual: true, isLocal: true},
		"EC2's instance storage":       {model: "Amazon EC2 NVMe Instance Storage", vendor: "0x1d0f", isVirtual: true, isLocal: true},
		"Google's SSD":                 {model: "nvme_card3", vendor: "0x1ae0", isVirtual: true, isLocal: true},
		"another of Google's products": {model: "nvme_card-new", vendor: "0x1ae0", isVirtual: true},
		"Azure's local NVMe":           {model: "Microsoft NVMe Direct Disk v2", vendor: "0x1414", isVirtual: true, isLocal: true},
		"the lab's drives":             {model: "QEMU NVMe Ctrl", vendor: "0x1b36", isVirtual: true, isLocal: true},
	} {
		root, disk, _ := fakeRoot(t)
		disk(nvmeDisk, nvme(c.model, "S1")...)
		features := map[bool]string{false: ",009E,00C0", true: ",009E,009F,00C0"}[c.isVirtual]
		for path, text := range map[string]string{"bus/pci/devices/0000:00:04.0/vendor": c.vendor, "devices/system/cpu/modalias": "cpu:type:x86,ven0000fam0006mod008F:feature:" + features} {
			path = filepath.Join(root, "sys", path)
			require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
			require.NoError(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
		}
		found, err := Scan(root)
		require.NoError(t, err)
		require.Equal(t, c.isLocal, found[0].Doubt(nil) == "", name)
	}
}

func TestOnlyWhatTheNextVolumeCannotHaveIsAName(t *testing.T) {
	root, disk, link := fakeRoot(t)
	disk(nvmeDisk, nvme(ebsModel, "vol01", "wwid=nvme.1d0f-766f6c-00000001\n", "nvme1n1p1/partition=1\n", "nvme1n1p1/size=2000000\n")...)
	disk(onPCI+"nvme/nvme2/nvme2n2", nvme(azureNVMe, "SN: 00000", "wwid=eui.02\n")...)
	disk(onPCI+scsiDisk, scsi("VMware", "Virtual disk", "device/wwid=naa.6000c29\n")...)
	disk(onVirtio + "block/vdb")
	disk(onVirtio+"block/vdc", "serial=twin")
	disk(onVirtio+"block/vdd", "serial=twin")
	for name, target := range map[string]string{
		"by-id/nvme-EBS_vol01": "nvme1n1", "by-path/pci-0000:00:04.0-nvme-1": "nvme1n1", "by-id/nvme-EBS_vol01-part1": "nvme1n1p1",
		"by-id/nvme-MSFT_SN:_00000_2": "nvme2n2", "by-id/nvme-eui.02": "nvme2n2",
	} {
		link("../../"+target, "dev/disk/"+name)
	}
	found := scanned(t, root)
	isNamed := func(drive Drive, text string) bool {
		var selector v1alpha1.DriveSelector
		require.NoError(t, yaml.UnmarshalStrict([]byte(text), &selector))
		require.True(t, drive.Matches(selector), text)
		return drive.IsNamedBy(selector)
	}
	for _, c := range []struct {
		drive, selector string
		want            bool
	}{
		{"nvme1n1", "{serial: vol01}", true},
		{"nvme1n1", "{path: " + byID + "nvme-EBS_vol01}", true},
		{"nvme1n1", "{transport: nvme, minSize: 1Gi}", false},
		{"nvme1n1", "{model: " + ebsModel + "}", false},
		{"nvme1n1", "{serial: vol*}", false},
		{"nvme1n1", "{path: " + byID + "nvme-*}", false},
		{"nvme1n1", "{path: /dev/nvme1n1}", false},
		{"nvme1n1", "{path: '/dev/disk/by-path/pci-0000:00:04.0-nvme-1'}", false},
		{"nvme1n1p1", "{path: " + byID + "nvme-EBS_vol01-part1}", true},
		{"nvme1n1p1", "{serial: vol01, path: /dev/nvme1n1p1}", true},
		{"nvme1n1p1", "{serial: vol01, path: /dev/nvme*}", false},
		{"nvme2n2", "{serial: 'SN: 00000'}", false},
		{"nvme2n2", "{path: '" + byID + "nvme-MSFT_SN:_00000_2'}", false},
		{"nvme2n2", "{path: " + byID + "nvme-eui.02}", true},
		// Its link has yet to be made.
		{"sdb", "{path: /dev/sdb}", false},
		// These have no other name.
		{"vdb", "{path: /dev/vdb}", true},
		{"vdb", "{path: /dev/vd*}", false},
		{"vdc", "{path: /dev/vdc}", true},
		{"vdc", "{serial: twin}", false},
	} {
		require.Equal(t, c.want, isNamed(found[c.drive], c.selector), "%+v", c)
	}
	delete(found, "sdb")
	for _, drive := range found {
		require.True(t, isNamed(drive, drive.Selector()), "the advice for %s is %s", drive.Path, drive.Selector())
	}

	require.NoError(t, os.RemoveAll(filepath.Join(root, "dev")))
	require.True(t, isNamed(scanned(t, root)["sdb"], "{path: /dev/sdb}"), "without udev it has no other name")
}

func TestAPreflightOffersNoDriveThatMayBeAnothers(t *testing.T) {
	local, volume, spare, system := blankFile(t), blankFile(t), blankFile(t), blankFile(t)
	volume.VolumeKind, spare.Disk, system.Disk = "an EBS volume", "boot", "boot"
	run(t, "", "mkswap", system.LocalPath)
	require.Equal(t, []string{"Blank", "NotNamed", "NotNamed", "HoldsData"}, Reasons(t.Context(), []Drive{local, volume, spare, system}))
}
