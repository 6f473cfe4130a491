package nvme_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/nvme"
)

// newInitiator works on a folder that holds these files, and finds no program but its modprobe.
func newInitiator(t *testing.T, files map[string]string) *nvme.Initiator {
	root := t.TempDir()
	for path, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, path), []byte(text), 0o700))
	}
	t.Setenv("PATH", filepath.Join(root, "bin"))
	t.Chdir(root)
	return &nvme.Initiator{Sys: "sys", Dev: "dev", Proc: "proc", KeepAliveSeconds: 7}
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestSysfs(t *testing.T) {
	initiator := newInitiator(t, map[string]string{
		"sys/class/nvme/nvme1/subsysnqn":                     "nqn.a\n",
		"sys/class/nvme/nvme1/state":                         "live\n",
		"sys/class/nvme/nvme1/address":                       "traddr=10.0.0.1,trsvcid=4460,src_addr=10.0.0.9\n",
		"sys/class/nvme/nvme1/nvme1c1n1/ana_state":           "optimized\n",
		"sys/class/nvme/nvme1/nvme1c1n1/size":                "2048\n",
		"sys/class/nvme/nvme1/delete_controller":             "",
		"sys/class/nvme/nvme2/subsysnqn":                     "nqn.a\n",
		"sys/class/nvme/nvme2/state":                         "live\n",
		"sys/class/nvme/nvme2/address":                       "traddr=fd00::2,trsvcid=4460\n",
		"sys/class/nvme/nvme2/nvme1c2n1/ana_state":           "inaccessible\n",
		"sys/class/nvme/nvme3/subsysnqn":                     "nqn.a\n",
		"sys/class/nvme/nvme3/state":                         "connecting\n",
		"sys/class/nvme/nvme3/address":                       "traddr=10.0.0.3,trsvcid=4460\n",
		"sys/class/nvme/nvme3/nvme1c3n1/ana_state":           "optimized\n",
		"sys/class/nvme-subsystem/nvme-subsys1/subsysnqn":    "nqn.a\n",
		"sys/class/nvme-subsystem/nvme-subsys1/nvme1/dev":    "240:1\n",
		"sys/class/nvme-subsystem/nvme-subsys1/ng1n1/dev":    "239:1\n",
		"sys/class/nvme-subsystem/nvme-subsys1/nvme1n1/dev":  "259:4\n",
		"sys/class/nvme-subsystem/nvme-subsys1/nvme1n1/uuid": "some-uuid\n",
		"sys/class/nvme-subsystem/nvme-subsys1/nvme1n1/size": "137438953472\n",
	})
	controllers := initiator.Controllers()
	require.Equal(t, []nvme.Controller{
		{Name: "nvme1", Subsystem: "nqn.a", Address: "10.0.0.1", Port: 4460, Serving: true, HasNamespace: true, Size: 1 << 20},
		{Name: "nvme2", Subsystem: "nqn.a", Address: "fd00::2", Port: 4460, HasNamespace: true},
		{Name: "nvme3", Subsystem: "nqn.a", Address: "10.0.0.3", Port: 4460, Lost: true, HasNamespace: true},
	}, controllers)
	require.Equal(t, []nvme.Device{{Subsystem: "nqn.a", UUID: "some-uuid", Path: "dev/nvme1n1", Number: "259:4", Size: 64 << 40}}, initiator.Devices())

	require.NoError(t, initiator.Disconnect(nvme.Controller{Name: "nvme9", Subsystem: "nqn.a"}), "a controller that has gone")
	require.NoError(t, initiator.Disconnect(nvme.Controller{Name: "nvme1", Subsystem: "nqn.earlier"}))
	require.Empty(t, read(t, "sys/class/nvme/nvme1/delete_controller"), "the name now belongs to another subsystem")
	require.NoError(t, initiator.Disconnect(controllers[0]))
	require.Equal(t, "1", read(t, "sys/class/nvme/nvme1/delete_controller"))
}

func TestConnect(t *testing.T) {
	initiator := newInitiator(t, map[string]string{"dev/nvme-fabrics": ""})
	for _, bad := range []nvme.Target{
		{Subsystem: "nqn.a,traddr=10.0.0.2", Host: "nqn.h", Address: "10.0.0.1"},
		{Subsystem: "nqn.a", Host: "nqn.h\nport=1", Address: "10.0.0.1"},
		{Subsystem: "nqn.a", Host: "nqn.h", Address: "a-name"},
	} {
		require.Error(t, initiator.Connect(bad))
	}
	require.Empty(t, read(t, "dev/nvme-fabrics"))

	require.NoError(t, initiator.Connect(nvme.Target{Subsystem: "nqn.a", Host: "nqn.h", Address: "10.0.0.1", Port: 4460}))
	require.Equal(t, "transport=tcp,traddr=10.0.0.1,trsvcid=4460,nqn=nqn.a,hostnqn=nqn.h,hostid="+nqn.HostID("nqn.h")+
		",nr_io_queues=1,ctrl_loss_tmo=-1,reconnect_delay=1,keep_alive_tmo=7", read(t, "dev/nvme-fabrics"))
}
