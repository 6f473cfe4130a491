package main

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/nvme"
)

// Only a path that stays unreachable for this long goes, so pods can still stop cleanly.
const shutdownLossSeconds = 5

// limitWaitsAtShutdown lets a node that is going down give up paths. Its network may stop before its
// filesystems do, and their last writes would then wait for ever.
func limitWaitsAtShutdown(ctx context.Context, initiator *nvme.Initiator) (err error) {
	if !isShuttingDown(ctx) {
		return nil
	}
	for _, controller := range initiator.Controllers() {
		if _, ours := nqn.Volume(controller.Subsystem); ours {
			err = errors.Join(err, initiator.GiveUpAfter(controller, shutdownLossSeconds))
		}
	}
	// This node's engine is handing over now, and a map may need the plugin to follow that.
	for deadline := time.Now().Add(2 * shutdownLossSeconds * time.Second); time.Now().Before(deadline); time.Sleep(time.Second) {
		if initiator.HasNativeMultipath() || len(initiator.Devices()) == 0 {
			break
		}
	}
	return err
}

// isShuttingDown is false on a node without systemd.
func isShuttingDown(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	systemd, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		// Systemd leaves its socket behind when it hands over to the last stage.
		return errors.Is(err, syscall.ECONNREFUSED)
	}
	defer systemd.Close()
	state, err := systemd.SystemStateContext(ctx)
	return err == nil && state.Value.Value() == "stopping"
}
