package traffic

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/internal/view"
)

func TestGatewaysAreSummedAndARestartIsNoRate(t *testing.T) {
	scrape := func(second, writes int64) Scrape {
		return Scrape{At: time.Unix(second, 0), Text: fmt.Appendf(nil, `# TYPE orlop_volume_io_duration_seconds histogram
orlop_volume_io_duration_seconds_sum{op="write",volume="v",pvc="data"} %[1]g
orlop_volume_io_duration_seconds_count{op="write",volume="v",pvc="data"} %[2]d
# TYPE orlop_volume_io_bytes_total counter
orlop_volume_io_bytes_total{op="write",volume="v",pvc="data"} %[3]d
orlop_volume_io_bytes_total{op="trim",volume="v",pvc="data"} %[3]d
# TYPE orlop_volume_io_errors_total counter
orlop_volume_io_errors_total{op="write",volume="v",pvc="data"} %[2]d
`, float64(writes)/4, writes, 4096*writes)}
	}
	before := Parse(map[string]Scrape{"a": scrape(0, 100), "b": scrape(0, 0), "restarted": scrape(0, 900), "gone": scrape(0, 5)})
	now := Parse(map[string]Scrape{"a": scrape(2, 300), "b": scrape(4, 200), "restarted": scrape(2, 7), "new": scrape(2, 50), "gone": {Err: errors.New("no")}})
	require.Equal(t, []Rate{{Subject: Subject{Name: "v", Claim: "data"}, Write: Flow{Ops: 150, Bytes: 614400, Busy: 37.5, Latency: 0.25}}}, now.Since(before, Volume))
	require.Empty(t, now.Since(before, Drive))
	require.Len(t, now.Failures, 1)
}

func TestARateThatNoGatewayCanVouchForIsUnknown(t *testing.T) {
	scrape := func(second, writes int64) Scrape {
		return Scrape{At: time.Unix(second, 0), Text: fmt.Appendf(nil, `# TYPE orlop_node_io_duration_seconds histogram
orlop_node_io_duration_seconds_count{op="read"} 0
orlop_node_io_duration_seconds_count{op="write"} %[1]d
# TYPE orlop_volume_io_duration_seconds histogram
orlop_volume_io_duration_seconds_count{op="write",volume="v"} %[1]d
`, writes)}
	}
	before := Parse(map[string]Scrape{"standby": scrape(0, 0), "busy": scrape(0, 0), "silent": scrape(0, 0), "restarted": scrape(0, 9), "engineless": scrape(0, 0)})
	now := Parse(map[string]Scrape{"standby": scrape(1, 0), "busy": scrape(1, 0), "silent": {Err: errors.New("no")}, "restarted": scrape(1, 0), "engineless": {}})
	require.Equal(t, []string{"engineless", "restarted", "silent"}, now.Gaps(before))
	of := func(gateways ...string) *Rate {
		return now.Volumes(before).Of(view.Volume{Name: "v", Nodes: []string{"host"}, Gateways: gateways})
	}
	require.Zero(t, of("standby", "busy").IOPS())
	for _, gap := range now.Gaps(before) {
		require.Nil(t, of("standby", gap), gap)
	}
	now = Parse(map[string]Scrape{"busy": scrape(1, 50)})
	require.EqualValues(t, 50, of("busy", "silent").IOPS())
}
