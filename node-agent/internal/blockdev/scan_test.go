package blockdev

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	"orlop.io/orlop/api/v1alpha1"
)

// fakeRoot lays out sysfs and udev's links as Linux does.
func fakeRoot(t *testing.T) (root string, disk func(dir string, attributes ...string), link func(target, name string)) {
	root = t.TempDir()
	link = func(target, name string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		require.NoError(t, os.Symlink(target, filepath.Join(root, name)))
	}
	disk = func(dir string, attributes ...string) {
		link("../devices/"+dir, "sys/block/"+filepath.Base(dir))
		for _, attribute := range append([]string{"size=2097152\n", "queue/logical_block_size=512\n"}, attributes...) {
			name, value, _ := strings.Cut(attribute, "=")
			path := filepath.Join(root, "sys/devices", dir, name)
			require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
			require.NoError(t, os.WriteFile(path, []byte(value), 0o600))
		}
	}
	return root, disk, link
}

// machine has a device of each kind that a node may have.
func machine(t *testing.T) map[string]Drive {
	root, disk, link := fakeRoot(t)
	const subsystem, host = "virtual/nvme-subsystem/", "pci0000:00/0000:00:17.0/"
	disk(host+"nvme/nvme0/nvme0n1", "device/transport=pcie\n", "device/address=0000:01:00.0\n", "device/model=INTEL SSDPE21K375GA     \n", "device/serial=  PHKE1  \n",
		"wwid=eui.01\n", "queue/logical_block_size=4096\n")
	disk(subsystem+"s1/nvme1n1", "device/nvme1/transport=pcie\n", "device/nvme1/address=0000:02:00.0\n", "device/model=QEMU NVMe Ctrl\n", "device/serial=two\n", "size=1875385008\n")
	disk(subsystem+"s1/nvme1n2", "device/nvme1/transport=pcie\n", "device/nvme1/address=0000:02:00.0\n", "device/model=QEMU NVMe Ctrl\n", "device/serial=two\n", "queue/zoned=host-managed\n")
	disk(host+"nvme/nvme1/nvme1c1n1", "device/transport=pcie\n")
	disk(subsystem+"s2/nvme2n1", "device/nvme2/transport=tcp\n", "device/model=Orlop                \n", "nvme2n1p1/partition=1\n", "nvme2n1p1/size=2000000\n")
	disk(subsystem+"s3/nvme3n1", "device/nvme3/transport=tcp\n", "device/model=Other\n")
	disk(subsystem+"s4/nvme4n1", "device/model=Lost its controllers\n")
	disk(host+"ata1/host0/target0:0:0/0:0:0:0/block/sda", "device/model=WDC WD4003FRYZ-0\n", "queue/rotational=1\n", "device/wwid=naa.5\n",
		"device/vpd_pg80=\x00\x80\x00\x06  V6G1", "device/vpd_pg89="+strings.Repeat("\x00", 114)+"DW CDW0430RFZY0-F1D00B"+strings.Repeat(" ", 18),
		"sda1/partition=1\n", "sda1/size=2048\n", "sda2/partition=2\n", "sda2/size=1048576\n")
	disk(host+"host1/port-1:0/end_device-1:0/target1:0:0/1:0:0:0/block/sdb", "device/wwid=naa.6\n", "device/model=[x] \xff/1\n")
	disk(host+"host2/port-2:0/end_device-2:0/target2:0:0/2:0:0:0/block/sdc", "device/wwid=naa.6\n")
	disk("platform/host3/session1/target3:0:0/3:0:0:1/block/sdd", "sdd1/partition=1\n", "sdd1/size=2000000\n")
	disk(host+"usb1/1-1/host4/target4:0:0/4:0:0:0/block/sde", "ro=1\n")
	disk(host+"host5/target5:0:0/5:0:0:0/block/sdf", "queue/logical_block_size=520\n")
	disk(host+"usb1/1-2/host6/target6:0:0/6:0:0:0/block/sdg", "size=0\n")
	disk(host+"virtio2/block/vda", "serial=cache")
	for _, name := range []string{"loop0", "dm-0", "nbd0", "rbd0", "md0", "zram0", "drbd0", "ublkb0"} {
		disk("virtual/block/" + name)
	}
	link("../../nvme0n1", "dev/disk/by-id/nvme-INTEL_PHKE1")
	link("../../sda2", "dev/disk/by-partlabel/orlop")
	return scanned(t, root)
}

func scanned(t *testing.T, root string) map[string]Drive {
	found, err := Scan(root)
	require.NoError(t, err)
	byName, identities := map[string]Drive{}, map[string]bool{}
	for _, drive := range found {
		byName[strings.TrimPrefix(drive.Path, "/dev/")] = drive
		require.False(t, identities[drive.Identity], drive.Identity)
		identities[drive.Identity] = true
	}
	return byName
}

func TestScanBarsWhatMustNotBeOpened(t *testing.T) {
	found := machine(t)
	want := map[string]string{
		"nvme0n1": "", "nvme1n1": "", "sda": "", "sda2": "", "sdb": "", "vda": "",
		"nvme1n2": "zoned", "nvme3n1": "network", "nvme4n1": "network", "sda1": "needs 256Mi", "sdc": "second path to /dev/sdb",
		"sdd": "network", "sdd1": "network", "sde": "read-only", "sdf": "520 bytes",
	}
	require.Len(t, found, len(want), "Orlop's volumes and virtual devices are not even listed")
	for name, phrase := range want {
		require.Contains(t, found, name)
		if phrase == "" {
			require.Nil(t, found[name].Barred, name)
		} else {
			require.Contains(t, found[name].Barred.Message, phrase)
		}
	}
	require.True(t, found["sda"].Partitioned)
	require.False(t, found["sda2"].Partitioned)
	require.EqualValues(t, 1<<30, found["nvme0n1"].SizeBytes)
}

func TestSelectors(t *testing.T) {
	found := machine(t)
	size := func(text string) *resource.Quantity { return new(resource.MustParse(text)) }
	for _, c := range []struct {
		selector v1alpha1.DriveSelector
		want     string
	}{
		{v1alpha1.DriveSelector{}, ""},
		{v1alpha1.DriveSelector{Model: "INTEL SSDPE21K*"}, "nvme0n1"},
		{v1alpha1.DriveSelector{Model: "INTEL SSDPE21K375GA   "}, "nvme0n1"},
		{v1alpha1.DriveSelector{Auto: true}, "nvme0n1"},
		{v1alpha1.DriveSelector{Auto: true, MinSize: size("1Ti")}, ""},
		{v1alpha1.DriveSelector{Model: "INTEL"}, ""},
		{v1alpha1.DriveSelector{Model: "INTEL.*"}, ""},
		{v1alpha1.DriveSelector{Model: "[x] *1"}, "sdb"},
		{v1alpha1.DriveSelector{Model: "WDC WD4003FRYZ-01F0DB0"}, "sda"},
		{v1alpha1.DriveSelector{Serial: "PHKE?"}, "nvme0n1"},
		{v1alpha1.DriveSelector{Serial: "V6G1"}, "sda"},
		{v1alpha1.DriveSelector{Serial: "cache", Transport: "virtio"}, "vda"},
		{v1alpha1.DriveSelector{Serial: "cache", Transport: "nvme"}, ""},
		{v1alpha1.DriveSelector{Path: "/dev/disk/by-id/nvme-*"}, "nvme0n1"},
		{v1alpha1.DriveSelector{Path: "/dev/disk/by-partlabel/orlop"}, "sda2"},
		{v1alpha1.DriveSelector{Path: "/dev/sda"}, "sda"},
		{v1alpha1.DriveSelector{Transport: "nvme", MinSize: size("900G")}, "nvme1n1"},
		{v1alpha1.DriveSelector{Transport: "nvme", MinSize: size("900Gi")}, ""},
		{v1alpha1.DriveSelector{Serial: "two", MinSize: size("1Gi"), MaxSize: size("1Gi")}, "nvme1n2"},
		{v1alpha1.DriveSelector{Rotational: new(true)}, "sda"},
		{v1alpha1.DriveSelector{Transport: "sata"}, "sda"},
		{v1alpha1.DriveSelector{Transport: "sas", Rotational: new(false)}, "sdb sdc"},
		{v1alpha1.DriveSelector{Transport: "usb"}, "sde"},
		{v1alpha1.DriveSelector{File: &v1alpha1.FileDrive{Path: "/dev/vda"}}, ""},
	} {
		var matched []string
		for name, drive := range found {
			if drive.Matches(c.selector) {
				matched = append(matched, name)
			}
		}
		require.ElementsMatch(t, strings.Fields(c.want), matched, "%+v", c.selector)
	}
}

func TestASecondPathToADriveThatSPDKHasIsBarred(t *testing.T) {
	root, disk, _ := fakeRoot(t)
	disk("pci0000:00/nvme/nvme1/nvme1n1", "device/transport=pcie\n", "device/address=0000:02:00.0\n", "wwid=eui.01\n")
	found, err := ScanBeside(root, nil, []Drive{{Identity: "eui.01", WWID: "eui.01", Path: "vfio:0000:01:00.0/one"}})
	require.NoError(t, err)
	require.NotNil(t, found[0].Barred)
	require.Contains(t, found[0].Barred.Message, "second path to vfio:0000:01:00.0/one")
	require.NotEqual(t, "eui.01", found[0].Identity)
}

func TestTwinsKeepTheirIdentitiesWhenOneIsServed(t *testing.T) {
	root, disk, _ := fakeRoot(t)
	disk("pci0000:00/virtio1/block/vda", "serial=same\n")
	disk("pci0000:00/virtio2/block/vdb", "serial=same\n")
	before := scanned(t, root)
	found, err := ScanBeside(root, []string{filepath.Join(root, "dev/vdb")}, nil)
	require.NoError(t, err)
	require.Len(t, found, 2)
	for _, drive := range found {
		require.Equal(t, before[filepath.Base(drive.Path)].Identity, drive.Identity)
	}
}
