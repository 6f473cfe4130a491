package agent

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
)

const (
	// How long a survey waits for SMART logs. It takes a late one the next time.
	healthPatience = time.Second
	// A drive is slow when, in so many windows in a row, its reads take this much longer than every peer's.
	slowWindows = 10
	slowWindow  = time.Minute
	slowFactor  = 10
	// Below these, a window says nothing.
	slowLeastReads   = 100
	slowLeastLatency = 10 * time.Millisecond
)

// doctor finds the drives that are failing, by their own account or by their pace.
type doctor struct {
	// By identity: the last SMART logs, and the drives that are being asked.
	logs, asked sync.Map
	// By identity, the reads as of the last window's end.
	paces     map[string]pace
	windowEnd time.Time
}

type pace struct {
	reads, ns uint64
	// Windows in a row. It stays at slowWindows, or a drain would end once it had taken the load off.
	slow int
}

func (d *doctor) readLogs(ctx context.Context, findings []claim.Finding, status *enginepb.Status) {
	var reads sync.WaitGroup
	for i := range findings {
		drive := findings[i].Drive
		for _, held := range status.GetDrives() {
			if health := blockdev.ParseHealth(held.GetSmartLog()); health != nil && held.GetPath() == drive.EnginePath() {
				d.logs.Store(drive.Identity, health)
			}
		}
		if _, busy := d.asked.LoadOrStore(drive.Identity, nil); busy {
			continue
		}
		reads.Go(func() {
			defer d.asked.Delete(drive.Identity)
			if health, err := drive.ReadHealth(); err != nil {
				log.FromContext(ctx).V(1).Info("A drive gives no SMART log", "drive", drive.Path, "cause", err)
			} else if health != nil {
				d.logs.Store(drive.Identity, health)
			}
		})
	}
	ended := make(chan struct{})
	go func() { reads.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(healthPatience):
	}
}

// judge fills in each drive's health and ailment. The traffic may be nil.
func (d *doctor) judge(findings []claim.Finding, traffic *enginepb.Traffic, now time.Time) {
	if !now.Before(d.windowEnd) {
		d.windowEnd = now.Add(slowWindow)
		d.endWindow(findings, traffic)
	}
	for i := range findings {
		f := &findings[i]
		if health, known := d.logs.Load(f.Identity); known {
			f.Health = health.(*v1alpha1.DriveHealth)
		}
		if f.Ailment = blockdev.Ailment(f.Health); f.Ailment == "" && d.paces[f.Identity].slow >= slowWindows {
			f.Ailment = fmt.Sprintf("its reads have taken over %d times as long as those of the node's other drives", slowFactor)
		}
	}
}

func (d *doctor) endWindow(findings []claim.Finding, traffic *enginepb.Traffic) {
	before, latencies := d.paces, make([]time.Duration, len(findings))
	d.paces = map[string]pace{}
	for i := range findings {
		f := &findings[i]
		now, last := pace{slow: before[f.Identity].slow}, before[f.Identity]
		for _, drive := range traffic.GetDrives() {
			if reads := drive.GetFlow().GetReads(); drive.GetPath() == f.EnginePath() && f.Label.GetRole() == enginepb.Role_ROLE_CAPACITY {
				now.reads, now.ns = 0, reads.GetTotalNs()
				for _, count := range reads.GetLatencies() {
					now.reads += count
				}
			}
		}
		// The counts start again with the engine.
		if now.reads >= last.reads+slowLeastReads && now.ns > last.ns {
			latencies[i] = time.Duration((now.ns - last.ns) / (now.reads - last.reads))
		}
		d.paces[f.Identity] = now
	}
	for i := range findings {
		var peers []time.Duration
		for j := range findings {
			if a, b := &findings[i], &findings[j]; j != i && latencies[j] > 0 && a.Rotational == b.Rotational && a.Transport == b.Transport {
				peers = append(peers, latencies[j])
			}
		}
		now := d.paces[findings[i].Identity]
		if now.slow >= slowWindows || latencies[i] == 0 || len(peers) == 0 {
			continue
		}
		if now.slow++; latencies[i] < max(slowLeastLatency, slowFactor*slices.Max(peers)) {
			now.slow = 0
		}
		d.paces[findings[i].Identity] = now
	}
}
