package drives

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
)

func TestOnlyADriveThatStaysFarBehindItsPeersIsFailing(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		own, peer  func(minute int) time.Duration
		reads      uint64
		rotational bool
		// From which minute on, or 0.
		failing int
	}{
		"slow, and well again after that": {own: func(m int) time.Duration { return map[bool]time.Duration{true: 50 * ms, false: ms}[m <= 12] }, failing: 10},
		"slow with a break":               {own: func(m int) time.Duration { return map[bool]time.Duration{true: 50 * ms, false: ms}[m != 7] }, failing: 17},
		"as slow as a busy peer":          {peer: func(int) time.Duration { return 6 * ms }},
		"far behind, but fast":            {own: func(int) time.Duration { return 5 * ms }, peer: func(int) time.Duration { return ms / 20 }},
		"hardly read":                     {reads: 99},
		"of another kind":                 {rotational: true},
	} {
		var d healthMonitor
		counts := [2]*enginepb.Counts{{Latencies: []uint64{0}}, {Latencies: []uint64{0}}}
		for minute := 1; minute < 30; minute++ {
			var findings []claim.Finding
			traffic := &enginepb.Traffic{}
			for i, path := range []string{"own", "peer"} {
				latency, reads := []time.Duration{50 * ms, ms}[i], c.reads
				if of := []func(int) time.Duration{c.own, c.peer}[i]; of != nil {
					latency = of(minute)
				}
				if reads == 0 {
					reads = 1000
				}
				counts[i].Latencies[0] += reads
				counts[i].TotalNs += reads * uint64(latency)
				traffic.Drives = append(traffic.Drives, &enginepb.DriveTraffic{Path: path, Flow: &enginepb.Flow{Reads: counts[i]}})
				findings = append(findings, claim.Finding{
					Drive: blockdev.Drive{Identity: path, LocalPath: path, Rotational: c.rotational && i == 0}, Label: &enginepb.DriveLabel{Role: enginepb.Role_ROLE_CAPACITY},
				})
			}
			d.judge(findings, traffic, time.Unix(int64(minute)*60, 0))
			require.Equal(t, c.failing > 0 && minute >= c.failing, findings[0].Ailment != "", "%s, in minute %d", name, minute)
			require.Empty(t, findings[1].Ailment, name)
		}
	}
}
