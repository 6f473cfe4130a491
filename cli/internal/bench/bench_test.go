package bench

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The lab's plugin suite runs the real fio.
func TestACurveFollowsEachNodesOwnMaximum(t *testing.T) {
	limits := make(chan string, 8)
	run := Run{Name: "<i>first</i>", Nodes: []string{"a", "bbb"}, Seconds: 1}
	require.NoError(t, run.Measure(t.Context(), func(_ context.Context, node string, command []string) ([]byte, error) {
		if limit, has := strings.CutPrefix(command[len(command)-1], "--rate_iops="); has {
			limits <- limit
		}
		return fmt.Appendf(nil, `note: before
{"jobs": [{"read": {"iops": %d, "bw_bytes": 1, "lat_ns": {"mean": 1e6, "percentile": {"99.000000": %[1]de6}}},
"write": {"iops": 100, "bw_bytes": 2, "lat_ns": {"mean": 4e6}}}]}`, 100*len(node)), nil
	}, Steps("curve")[:2], func(string) {}))
	require.ElementsMatch(t, []string{"80,80", "240,80"}, []string{<-limits, <-limits})
	require.InDeltaSlice(t, []float64{600, 6, 0.002, 0.3}, []float64{run.Results[0].IOPS, run.Results[0].BytesPerSecond, run.Results[0].MeanLatency, run.Results[0].P99Latency}, 1e-9)

	var page strings.Builder
	require.NoError(t, Report(&page, []Run{run, {Name: "second", Results: []Result{{Profile: "curve", Step: "100%", IOPS: 900}, {Profile: "blend", Step: "4 to 64 KiB"}}}}))
	require.Contains(t, page.String(), "&#43;50%")
	require.Equal(t, 4, strings.Count(page.String(), "<svg"))
	require.NotContains(t, page.String(), "<i>")
	require.NotContains(t, page.String(), "NaN")
}
