package blockdev

import (
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func TestHealth(t *testing.T) {
	require.EqualValues(t, adminIoctl>>16&0x3fff, unsafe.Sizeof(adminCommand{}), "the ioctl's number holds the size")
	health := ParseHealth([]byte{0: 0x06, 1: 0x43, 2: 0x01, 3: 100, 4: 10, 5: 104, 160: 0x01, 161: 0x02, 176: 9, logBytes - 1: 0})
	require.Equal(t, &v1alpha1.DriveHealth{CriticalWarning: 6, TemperatureCelsius: 50, WearPercent: 104, MediaErrors: 513}, health)
	require.Equal(t, "its reliability is degraded", Ailment(health))
	require.Empty(t, Ailment(&v1alpha1.DriveHealth{CriticalWarning: 2, WearPercent: 255})+Ailment(nil))
}

func TestOnlyTheDrivesOwnLEDIsLit(t *testing.T) {
	for _, own := range []string{
		"sys/bus/pci/slots/7/attention", "sys/class/leds/0000:00:1c.0:enclosure:locate/brightness", "sys/class/block/disk/device/enclosure_device:Slot 04/locate",
	} {
		root := t.TempDir()
		for name, text := range map[string]string{
			"sys/class/block/disk/device/transport": "pcie", "sys/class/block/disk/device/address": "0000:02:00.0\n", "sys/devices/0000:00:1c.0/0000:02:00.0/vendor": "",
			"sys/bus/pci/slots/6/address": "0000:01:00\n", "sys/bus/pci/slots/6/attention": "0", "sys/bus/pci/slots/7/address": "0000:02:00\n",
			"sys/class/leds/0000:00:1d.0:enclosure:locate/brightness": "0", "sys/bus/pci/devices/other": "", own: "0",
		} {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
		}
		require.NoError(t, os.Symlink("../../../devices/0000:00:1c.0/0000:02:00.0", filepath.Join(root, "sys/bus/pci/devices/0000:02:00.0")))
		drive := sysfs(filepath.Join(root, "sys/class/block/disk")).disk(root)
		led, err := drive.LED(root)
		require.NoError(t, err)
		require.NoError(t, led.Set(true))
		require.Equal(t, "1", sysfs(root).text(own))
	}
	_, err := new(Drive).LED(t.TempDir())
	require.ErrorContains(t, err, "no LED")
}
