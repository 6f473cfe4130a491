package agent

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
)

// survey finds the node's drives and what they hold.
func (k *keeper) survey(ctx context.Context, target *claim.Target, status *enginepb.Status) ([]claim.Finding, error) {
	found := k.files(target, status)
	if k.DeviceRoot != "" {
		lent, err := k.binder.settle(ctx, status)
		if err != nil {
			return nil, err
		}
		devices, err := blockdev.Scan(k.DeviceRoot)
		if err != nil {
			return nil, fmt.Errorf("listing the node's devices: %w", err)
		}
		found = slices.Concat(found, lent, devices)
	}
	findings := make([]claim.Finding, len(found))
	for i, drive := range found {
		findings[i].Drive = drive
		if findings[i].Label = servedLabel(status, k.Node, drive.EnginePath()); findings[i].Label != nil {
			continue
		}
		var err error
		if findings[i], err = k.examiner.examine(ctx, drive); err != nil {
			return nil, err
		}
		findings[i].GivenUp = status.GetState() == enginepb.State_STATE_SERVING && findings[i].Label.GetStore() == status.GetStore()
		findings[i].Message = k.hostPaths(findings[i].Message)
	}
	k.route(findings, target, status)
	sought := map[string]blockdev.Drive{}
	for _, drive := range found {
		if target.Orders[objectName(k.Node, drive.Identity)].Locate {
			sought[drive.Identity] = drive
		}
	}
	located := k.locator.light(k.DeviceRoot, sought)
	for i := range findings {
		f := &findings[i]
		f.Drain, f.Located = target.Orders[objectName(k.Node, f.Identity)].Drain, located[f.Identity]
		k.salvager.meet(f.EnginePath(), f.Identity)
	}
	k.adder.recall(findings)
	k.doctor.readLogs(ctx, findings, status)
	k.doctor.judge(findings, k.traffic(ctx), time.Now())
	return findings, nil
}

// traffic is nil unless the engine has a store open.
func (a *agent) traffic(ctx context.Context) *enginepb.Traffic {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	traffic, _ := a.engine.Traffic(ctx)
	return traffic
}

// files are those that the spec names, and those of the store that it no longer names.
func (k *keeper) files(target *claim.Target, status *enginepb.Status) []blockdev.Drive {
	var files []blockdev.Drive
	add := func(path string, sizeBytes int64) {
		if !slices.ContainsFunc(files, func(d blockdev.Drive) bool { return d.Path == filepath.Clean(path) }) {
			files = append(files, blockdev.File(k.HostRoot, path, sizeBytes))
		}
	}
	// While the node's copies count, a new file could hide that a mount is missing.
	create := (!target.Formed || target.Replaceable && !target.InSync) && status.GetState() != enginepb.State_STATE_SERVING
	for _, selector := range slices.Concat(target.Selection.Cache, target.Selection.Capacity) {
		if selector.File != nil && create {
			add(selector.File.Path, selector.File.Size.Value()/4096*4096)
		} else if selector.File != nil {
			add(selector.File.Path, 0)
		}
	}
	if k.last.ClusterID == target.ClusterID {
		for _, path := range k.last.Files {
			add(path, 0)
		}
	}
	return files
}

// servedLabel spares the drives of a serving store from being read.
func servedLabel(status *enginepb.Status, node, path string) *enginepb.DriveLabel {
	for _, drive := range status.GetDrives() {
		if status.GetState() == enginepb.State_STATE_SERVING && drive.GetInUse() && drive.GetPath() == path {
			return &enginepb.DriveLabel{Cluster: status.GetCluster(), Node: node, Store: status.GetStore(), Role: drive.GetRole()}
		}
	}
	return nil
}
