package hardware

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/pci"
)

// pciBus lays out sysfs. Each device is its folder, and then files as name=text and links as name>target.
func pciBus(t *testing.T, devices ...string) string {
	root := t.TempDir()
	link := func(target, name string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.Symlink(target, name))
	}
	require.NoError(t, os.MkdirAll(root+"/sys/bus/pci/drivers/vfio-pci", 0o700))
	for _, device := range devices {
		words := strings.Fields(device)
		folder, address := root+"/sys/devices/"+words[0], filepath.Base(words[0])
		require.NoError(t, os.MkdirAll(folder, 0o700))
		link(folder, root+"/sys/bus/pci/devices/"+address)
		for _, word := range words[1:] {
			if name, text, isFile := strings.Cut(word, "="); isFile {
				require.NoError(t, os.WriteFile(folder+"/"+name, []byte(text+"\n"), 0o600))
			} else if name, target, _ := strings.Cut(word, ">"); name == "iommu_group" {
				link(root+"/groups/"+target, folder+"/"+name)
				link(folder, root+"/groups/"+target+"/devices/"+address)
			} else {
				link(target, folder+"/"+name)
			}
		}
	}
	return root
}

func TestOnlyDrivesThatGoAloneAreTaken(t *testing.T) {
	root := pciBus(t, "0000:00:01.0 iommu_group>1 driver>pcieport class=0x060400", "0000:01:00.0 iommu_group>1 driver>nvme",
		"0000:02:00.0 iommu_group>2 driver>nvme", "0000:02:00.1 iommu_group>2 driver>ice", "0000:03:00.0", "0000:04:00.0 iommu_group>4", "0000:05:00.0 iommu_group>5",
		"0000:06:05.5 iommu_group>6 driver>vmd", "0000:06:05.5/pci10000:00/10000:01:00.0 iommu_group>6 driver>nvme",
		"0000:07:05.5 iommu_group>7", "0000:07:05.5/pci10001:00/10001:01:00.0", "0000:07:05.5/pci10001:00/10001:02:00.0")
	var findings []claim.Finding
	var want []string
	for _, drive := range [][3]string{
		{"alone", "0000:01:00.0", "vfio:0000:01:00.0/alone"}, {"grouped", "0000:02:00.0", "group 2 with 0000:02:00.1, which the driver ice"},
		{"bare", "0000:03:00.0", "no IOMMU"}, {"n1", "0000:04:00.0", "boot would be taken"}, {"boot", "0000:04:00.0", "n1 would be taken"},
		{"refused", "0000:05:00.0", "could not use it"}, {"behind", "10000:01:00.0", "vmd:0000:06:05.5/behind"},
		{"data", "10001:01:00.0", "boot2 would be taken"}, {"boot2", "10001:02:00.0", "data is behind the same VMD"},
	} {
		findings = append(findings, claim.Finding{Drive: blockdev.Drive{Type: v1alpha1.DriveDisk, Identity: drive[0], Path: drive[0], Serial: drive[0], PCI: drive[1]}})
		want = append(want, drive[2])
	}
	cfg := config.Config{DeviceRoot: root, VFIO: true, VMD: true}
	AssignVFIO(cfg, findings, func(f *claim.Finding) bool { return !strings.HasPrefix(f.Path, "boot") }, func(path string) bool { return strings.HasSuffix(path, "refused") })
	for i, f := range findings {
		require.Contains(t, f.VFIOPath+f.NotVFIO, want[i])
		require.NotEqual(t, f.VFIOPath == "", f.NotVFIO == "", f.Path)
	}
}

func TestCardsAreFoundOnce(t *testing.T) {
	root := pciBus(t, "0000:01:00.0 vendor=0x8086 device=0x4940 virtfn0>../0000:01:00.1 virtfn1>../0000:01:00.2",
		"0000:01:00.1 vendor=0x8086 device=0x4941 physfn>../0000:01:00.0", "0000:02:00.0 vendor=0x8086 device=0x37c8", "0000:03:00.0 vendor=0x8086 device=0x0cfe",
		"0000:04:00.0 vendor=0x15b3 device=0xa2d6", "0000:05:00.0 vendor=0x15b3 device=0x1017", "0000:06:00.0 vendor=0x8086 device=0x4941")
	require.Equal(t, []pci.Card{
		{Type: "qat", Address: "0000:01:00.0", Function: "0000:01:00.2"}, {Type: "qat", Address: "0000:02:00.0"},
		{Type: "iaa", Address: "0000:03:00.0", Function: "0000:03:00.0"}, {Type: "mlx5", Address: "0000:04:00.0", Function: "0000:04:00.0"},
		{Type: "qat", Address: "0000:06:00.0", Function: "0000:06:00.0"},
	}, pci.Bus(root).Cards())
}

func TestACardThatAnotherProgramHasIsNotTaken(t *testing.T) {
	const address = "0000:01:00.1"
	b, err := NewBinder(config.Config{StateDir: t.TempDir(), DeviceRoot: pciBus(t, address+" driver>vfio-pci driver_override=vfio-pci")})
	require.NoError(t, err)
	require.ErrorContains(t, b.take(address, binding{Address: address}), "another program")
	require.Empty(t, b.taken)
}
