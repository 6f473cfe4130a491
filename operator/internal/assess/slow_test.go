package assess

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

func TestASlowNodeIsNamedAndRebuiltIfItStaysOut(t *testing.T) {
	o := formed(t, "d")
	o.Reports["b"].Slow = true
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionHealthy, "NodeSlow", `Node "b" is slow`, "stays while")

	evict(o.Map, "b")
	o.Reports["b"].Maps[0].Version = o.Map.Spec.Version
	o.pass()
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionHealthy, "NodeSlow", "It is evicted", "its copies are rebuilt")
	o.Now = o.Now.Add(10 * time.Minute)
	o.pass()
	require.False(t, o.Map.Spec.IsHome(storeOf("b")))
	apitest.HasCondition(t, o.pass(), v1alpha1.ConditionHealthy, "Resyncing", `Node "b" is slow`)
}
