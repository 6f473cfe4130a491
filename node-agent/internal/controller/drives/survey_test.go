package drives

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
	"orlop.io/orlop/node-agent/internal/enginetest"
)

func TestAPathThatReturnsToAServingDriveIsBarred(t *testing.T) {
	for name, suffix := range map[string]string{"disk": "", "partition": "1"} {
		t.Run(name, func(t *testing.T) {
			cfg := config.Config{Node: "n", DeviceRoot: t.TempDir(), StateDir: t.TempDir()}
			for _, disk := range []string{"sdb", "sdk"} {
				attributes := map[string]string{"size": "2097152", "queue/logical_block_size": "512", "device/wwid": "naa.6"}
				if suffix != "" {
					attributes[disk+suffix+"/partition"], attributes[disk+suffix+"/size"] = suffix, "1048576"
				}
				for attribute, value := range attributes {
					path := filepath.Join(cfg.DeviceRoot, "sys/block", disk, attribute)
					require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
					require.NoError(t, os.WriteFile(path, []byte(value), 0o600))
				}
				device := blockdev.File(cfg.DeviceRoot, "/dev/"+disk+suffix, blockdev.MinBytes)
				require.NoError(t, enginetest.WriteLabel(device.LocalPath, &enginepb.DriveLabel{FormatVersion: 2, Cluster: "ours", Node: "n", Store: 7}))
			}
			engine := enginetest.New(filepath.Join(cfg.StateDir, "s"))
			engine.Start(t)
			defer engine.Stop()
			binder, err := hardware.NewBinder(cfg)
			require.NoError(t, err)

			served, returned := filepath.Join(cfg.DeviceRoot, "dev/sdk"+suffix), filepath.Join(cfg.DeviceRoot, "dev/sdb"+suffix)
			status := &enginepb.Status{State: enginepb.State_STATE_SERVING, Cluster: "ours", Store: 7, Drives: []*enginepb.DriveStatus{{Path: served, InUse: true}}}
			target := claim.Target{ClusterID: "ours", Node: "n", Formed: true}
			findings, err := newSurveyor(cfg, engineclient.New(engine.Socket), binder, newFailureTracker()).survey(t.Context(), &target, status, nil)
			require.NoError(t, err)
			plan := claim.Decide(target, findings)
			require.Equal(t, v1alpha1.ReasonUnsuitable, plan.Finding(returned).Reason)
			require.Contains(t, plan.Finding(returned).Message, "second path to /dev/sdk")
			require.Equal(t, v1alpha1.ReasonClaimed, plan.Finding(served).Reason)
			require.NotContains(t, plan.Finding(served).Identity, "sdk", "its Drive keeps its name")
		})
	}
}
