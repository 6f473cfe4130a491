package drives

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/node-agent/engineclient"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/enginetest"
)

func TestADriveThatIsWipedAndAddedAgainHasNoStrikes(t *testing.T) {
	engine := enginetest.New(t.TempDir() + "/s")
	engine.Start(t)
	defer engine.Stop()
	plan := &claim.Plan{Findings: make([]claim.Finding, 1), Open: []*enginepb.DriveSpec{{Path: "a", Blank: true}}}
	plan.Findings[0].LocalPath = "a"
	failures := &failureTracker{strikes: map[string]int{"a": maxStrikes, "b": 1}}
	a := newAdder(engineclient.New(engine.Socket), nil, failures)
	_, err := a.add(t.Context(), plan)
	require.NoError(t, err)
	require.Equal(t, map[string]int{"b": 1}, failures.strikes)
}
