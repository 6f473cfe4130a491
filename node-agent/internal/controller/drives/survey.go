package drives

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
	"orlop.io/orlop/node-agent/internal/kube"
)

// surveyor finds the node's drives, what they hold, and how healthy they are.
type surveyor struct {
	cfg      config.Config
	engine   *engineclient.Client
	binder   *hardware.Binder
	failures *failureTracker
	examiner examiner
	health   healthMonitor
	leds     leds
}

func newSurveyor(cfg config.Config, engine *engineclient.Client, binder *hardware.Binder, failures *failureTracker) *surveyor {
	return &surveyor{
		cfg: cfg, engine: engine.WithTimeout(), binder: binder, failures: failures,
		examiner: examiner{engine: engine, timeout: examineTimeout}, leds: leds{},
	}
}

// survey also lights the LEDs that the node's Drives ask for. savedFiles are the file drives of the node's store.
func (s *surveyor) survey(ctx context.Context, target *claim.Target, status *enginepb.Status, savedFiles []string) ([]claim.Finding, error) {
	s.enlargeFiles(ctx, target, status)
	found := s.files(target, status, savedFiles)
	if s.cfg.DeviceRoot != "" {
		lent, err := s.binder.ReleaseUnused(ctx, status)
		if err != nil {
			return nil, err
		}
		devices, err := blockdev.ScanBeside(s.cfg.DeviceRoot, claim.ServedPaths(status), lent)
		if err != nil {
			return nil, fmt.Errorf("listing the node's devices: %w", err)
		}
		found = slices.Concat(found, lent, devices)
	}
	findings := make([]claim.Finding, len(found))
	for i, drive := range found {
		findings[i].Drive = drive
		if findings[i].Label = claim.ServedLabel(status, s.cfg.Node, drive.EnginePath()); findings[i].Label != nil {
			continue
		}
		var err error
		if findings[i], err = s.examiner.examine(ctx, drive); err != nil {
			return nil, err
		}
		findings[i].GivenUp = status.GetState() == enginepb.State_STATE_SERVING && findings[i].Label.GetStore() == status.GetStore()
		findings[i].Message = s.cfg.HostPaths(findings[i].Message)
	}
	s.assignDrivers(findings, target, status)
	sought := map[string]blockdev.Drive{}
	for _, drive := range found {
		if target.Orders[kube.ObjectName(s.cfg.Node, drive.Identity)].Locate {
			sought[drive.Identity] = drive
		}
	}
	located := s.leds.light(s.cfg.DeviceRoot, sought)
	for i := range findings {
		f := &findings[i]
		f.Drain, f.Located = target.Orders[kube.ObjectName(s.cfg.Node, f.Identity)].Drain, located[f.Identity]
		s.failures.noteDrive(f.EnginePath(), f.Identity)
	}
	s.health.readLogs(ctx, findings, status)
	traffic, _ := s.engine.Traffic(ctx) // There is none unless a store is open.
	s.health.judge(findings, traffic, time.Now())
	return findings, nil
}

// enlargeFiles gives the files that the engine has open the sizes in the spec. One that has shrunk under the engine is
// left alone, since zeros would hide that.
func (s *surveyor) enlargeFiles(ctx context.Context, target *claim.Target, status *enginepb.Status) {
	for _, selector := range target.Selection.Capacity {
		if selector.File == nil || status.GetState() != enginepb.State_STATE_SERVING {
			continue
		}
		file := blockdev.File(s.cfg.HostRoot, selector.File.Path, 0)
		isWhole := func(d *enginepb.DriveStatus) bool {
			return d.GetInUse() && d.GetPath() == file.EnginePath() && int64(d.GetSizeBytes()) <= file.SizeBytes
		}
		if file.SizeBytes == 0 || !slices.ContainsFunc(status.GetDrives(), isWhole) {
			continue
		}
		if err := file.Enlarge(selector.File.Size.Value() / 4096 * 4096); err != nil {
			log.FromContext(ctx).Error(err, "The file cannot be given the size in the spec. Lower that", "file", file.Path)
		}
	}
}

// files are those that the spec names, and those of the store that it no longer names.
func (s *surveyor) files(target *claim.Target, status *enginepb.Status, saved []string) []blockdev.Drive {
	var files []blockdev.Drive
	add := func(path string, sizeBytes int64) {
		if !slices.ContainsFunc(files, func(d blockdev.Drive) bool { return d.Path == filepath.Clean(path) }) {
			files = append(files, blockdev.File(s.cfg.HostRoot, path, sizeBytes))
		}
	}
	// No file is made while the node's copies are needed, because it could hide that a mount is missing.
	create := (!target.Formed || target.Replaceable && !target.InSync) && status.GetState() != enginepb.State_STATE_SERVING
	for _, selector := range slices.Concat(target.Selection.Cache, target.Selection.Capacity) {
		if selector.File != nil && create {
			add(selector.File.Path, selector.File.Size.Value()/4096*4096)
		} else if selector.File != nil {
			add(selector.File.Path, 0)
		}
	}
	for _, path := range saved {
		add(path, 0)
	}
	return files
}

// assignDrivers decides which drives go to SPDK's driver. One that the engine already uses under the kernel's stays there.
func (s *surveyor) assignDrivers(findings []claim.Finding, target *claim.Target, status *enginepb.Status) {
	isServed := func(f *claim.Finding) bool { return claim.ServedLabel(status, s.cfg.Node, f.LocalPath) != nil }
	hardware.AssignVFIO(s.cfg, findings, func(f *claim.Finding) bool {
		isSelected := slices.ContainsFunc(slices.Concat(target.Selection.Cache, target.Selection.Capacity), f.Matches)
		return !isServed(f) && (f.Label.GetCluster() == target.ClusterID || isSelected && f.Reason == v1alpha1.ReasonBlank)
	}, s.failures.isBad)
	for i := range findings {
		if f := &findings[i]; f.VFIOPath != "" && isServed(f) {
			f.VFIOPath, f.NotVFIO = "", "the engine opened it before it could be taken. Delete the node's orlop-node-agent pod"
		}
	}
}
