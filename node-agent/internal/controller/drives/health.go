package drives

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
	// How long a survey waits for SMART logs. One that comes later is used by the next survey.
	smartTimeout = time.Second
	// A drive is slow if, for slowWindows windows in a row, its reads take slowFactor times as long
	// as those of every other drive of its kind.
	slowWindows = 10
	slowWindow  = time.Minute
	slowFactor  = 10
	// A window with fewer reads is skipped, and a lower latency is never slow.
	slowLeastReads   = 100
	slowLeastLatency = 10 * time.Millisecond
)

// healthMonitor finds the drives that are failing, from their SMART logs and their read latency.
type healthMonitor struct {
	// By identity: the last SMART logs, and the drives that are being asked.
	logs, asked sync.Map
	// By identity, the reads as of the last window's end.
	stats     map[string]readStats
	windowEnd time.Time
}

type readStats struct {
	reads, ns uint64
	// Slow windows in a row. Once at slowWindows it is never reset, or the drive would pass for sound
	// as soon as its drain had taken the load off it.
	slow int
}

func (m *healthMonitor) readLogs(ctx context.Context, findings []claim.Finding, status *enginepb.Status) {
	var reads sync.WaitGroup
	for i := range findings {
		drive := findings[i].Drive
		for _, held := range status.GetDrives() {
			if health := blockdev.ParseHealth(held.GetSmartLog()); health != nil && held.GetPath() == drive.EnginePath() {
				m.logs.Store(drive.Identity, health)
			}
		}
		if _, busy := m.asked.LoadOrStore(drive.Identity, nil); busy {
			continue
		}
		reads.Go(func() {
			defer m.asked.Delete(drive.Identity)
			if health, err := drive.ReadHealth(); err != nil {
				log.FromContext(ctx).V(1).Info("A drive gives no SMART log", "drive", drive.Path, "cause", err)
			} else if health != nil {
				m.logs.Store(drive.Identity, health)
			}
		})
	}
	ended := make(chan struct{})
	go func() { reads.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(smartTimeout):
	}
}

// judge fills in each drive's health and ailment. The traffic may be nil.
func (m *healthMonitor) judge(findings []claim.Finding, traffic *enginepb.Traffic, now time.Time) {
	if !now.Before(m.windowEnd) {
		m.windowEnd = now.Add(slowWindow)
		m.endWindow(findings, traffic)
	}
	for i := range findings {
		f := &findings[i]
		if health, known := m.logs.Load(f.Identity); known {
			f.Health = health.(*v1alpha1.DriveHealth)
		}
		if f.Ailment = blockdev.Ailment(f.Health); f.Ailment == "" && m.stats[f.Identity].slow >= slowWindows {
			f.Ailment = fmt.Sprintf("its reads have taken over %d times as long as those of the node's other drives", slowFactor)
		}
	}
}

func (m *healthMonitor) endWindow(findings []claim.Finding, traffic *enginepb.Traffic) {
	before, latencies := m.stats, make([]time.Duration, len(findings))
	m.stats = map[string]readStats{}
	for i := range findings {
		f := &findings[i]
		now, last := readStats{slow: before[f.Identity].slow}, before[f.Identity]
		for _, drive := range traffic.GetDrives() {
			if reads := drive.GetFlow().GetReads(); drive.GetPath() == f.EnginePath() && f.Label.GetRole() == enginepb.Role_ROLE_CAPACITY {
				now.reads, now.ns = 0, reads.GetTotalNs()
				for _, count := range reads.GetLatencies() {
					now.reads += count
				}
			}
		}
		// This also skips a window in which the engine restarted, which resets the counts.
		if now.reads >= last.reads+slowLeastReads && now.ns > last.ns {
			latencies[i] = time.Duration((now.ns - last.ns) / (now.reads - last.reads))
		}
		m.stats[f.Identity] = now
	}
	for i := range findings {
		var peers []time.Duration
		for j := range findings {
			if a, b := &findings[i], &findings[j]; j != i && latencies[j] > 0 && a.Rotational == b.Rotational && a.Transport == b.Transport {
				peers = append(peers, latencies[j])
			}
		}
		now := m.stats[findings[i].Identity]
		if now.slow >= slowWindows || latencies[i] == 0 || len(peers) == 0 {
			continue
		}
		if now.slow++; latencies[i] < max(slowLeastLatency, slowFactor*slices.Max(peers)) {
			now.slow = 0
		}
		m.stats[findings[i].Identity] = now
	}
}
