package nvme_test

import (
	"bytes"
	"compress/gzip"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/csi-driver/nvme"
)

const (
	multipath = "sys/module/nvme_core/parameters/multipath"
	iopolicy  = "sys/module/nvme_core/parameters/iopolicy"
	tcp       = "sys/module/nvme_tcp/parameters/so_priority"
)

func TestPrepare(t *testing.T) {
	const (
		fails = "#!/bin/sh\necho \"Module $1 not found\" >&2; exit 1\n"
		loads = "#!/bin/sh\n/bin/mkdir sys/module/$1\n"
	)
	for name, test := range map[string]struct {
		files   map[string]string
		native  bool
		refusal string
	}{
		"built in":    {map[string]string{"bin/modprobe": fails, tcp: "0", multipath: "Y\n"}, true, ""},
		"loaded now":  {map[string]string{"bin/modprobe": loads, multipath: "Y\n"}, true, ""},
		"missing":     {map[string]string{"bin/modprobe": fails, multipath: "Y\n"}, true, "has no nvme-tcp driver (Module nvme_tcp not found). Install"},
		"no modprobe": {map[string]string{}, false, "executable file not found"},
		"RHEL 10":     {map[string]string{tcp: "0", iopolicy: "numa\n"}, true, ""},
		"turned off":  {map[string]string{"bin/modprobe": loads, tcp: "0", multipath: "N\n", iopolicy: "numa\n"}, false, ""},
		"not built":   {map[string]string{"bin/modprobe": loads, tcp: "0"}, false, ""},
		"no failover": {map[string]string{"bin/modprobe": fails, tcp: "0", multipath: "N\n", iopolicy: "numa\n"}, false, "nor dm-multipath (Module dm_multipath not found). Install"},
	} {
		t.Run(name, func(t *testing.T) {
			initiator := newInitiator(t, test.files)
			if err := initiator.Prepare(t.Context()); test.refusal == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, test.refusal)
			}
			require.Equal(t, test.native, initiator.HasNativeMultipath())
		})
	}
}

func TestGzippedModules(t *testing.T) {
	pack := func(text string) string {
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		_, err := writer.Write([]byte(text))
		require.NoError(t, err)
		require.NoError(t, writer.Close())
		return packed.String()
	}
	initiator := newInitiator(t, map[string]string{
		multipath: "Y\n", "nvme-fabrics.ko.gz": pack("nvme_fabrics"), "nvme-tcp.ko.gz": pack("nvme_tcp"),
		"bin/modprobe": `#!/bin/sh
[ "$1" = --show-depends ] || { echo 'Exec format error'; exit 1; }
printf '%s\n' 'builtin crc32c' 'insmod nvme-core.ko.gz' 'insmod nvme-fabrics.ko.gz ' 'insmod nvme-tcp.ko.gz so_priority=1'`,
		"bin/insmod": "#!/bin/sh\nname=$(/bin/cat $1); /bin/mkdir sys/module/$name; echo $name $2 >>inserted\n",
	})
	require.NoError(t, initiator.Prepare(t.Context()))
	require.Equal(t, "nvme_fabrics\nnvme_tcp so_priority=1\n", read(t, "inserted"))
}

func TestAuthenticationIsFoundOnlyWhereItIsBuilt(t *testing.T) {
	const (
		without = "instance=-1,cntlid=-1,transport=%s,discovery\n"
		listed  = "instance=-1,cntlid=-1,transport=%s,discovery,dhchap_secret=%s,dhchap_ctrl_secret=%s\n"
		others  = "0000000000000000 t nvme_sysfs_show_hostnqn\t[nvme_core]\n0000000000000000 t nvmet_host_dhchap_key_store\t[nvmet]\n"
	)
	for name, test := range map[string]struct {
		options, symbols string
		can              bool
	}{
		"Linux 5.15":      {"", others, false},
		"Debian's 6.1":    {listed, others, false},
		"6.12 without it": {without, others, false},
		"in a module":     {listed, others + "0000000000000000 t nvme_auth_negotiate\t[nvme_core]\n", true},
		"built in":        {listed, "0000000000000000 t nvme_auth_negotiate\n" + others, true},
	} {
		t.Run(name, func(t *testing.T) {
			initiator := newInitiator(t, map[string]string{"dev/nvme-fabrics": test.options, "proc/kallsyms": test.symbols})
			require.Equal(t, test.can, initiator.CanAuthenticate())
			err := initiator.Connect(nvme.Target{Subsystem: "nqn.a", Host: "nqn.h", Address: "127.0.0.1", Key: "key"})
			if test.can {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, nvme.ErrNoAuthentication)
			}
		})
	}
}

func TestOnlyRootReadsAPathsSecrets(t *testing.T) {
	const controller = "sys/class/nvme/nvme1/"
	initiator := newInitiator(t, map[string]string{"dev/nvme-fabrics": "", controller + "subsysnqn": "nqn.a", controller + "hostnqn": "nqn.h"})
	require.NoError(t, os.Chmod(controller+"hostnqn", 0o444))
	require.NoError(t, initiator.Connect(nvme.Target{Subsystem: "nqn.a", Host: "nqn.h", Address: "127.0.0.1"}))
	file, err := os.Stat(controller + "hostnqn")
	require.NoError(t, err)
	require.Zero(t, file.Mode()&0o077)
}
