package claim

import (
	"testing"

	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
)

func TestAutoPicksACacheOnlyWhereThatHelps(t *testing.T) {
	const optane, plain = "INTEL SSDPF21Q400GB", "INTEL SSDPF2KX076TZ"
	cache, capacity := v1alpha1.RoleCache, v1alpha1.RoleCapacity
	for name, c := range map[string]struct {
		findings []Finding
		want     []v1alpha1.Role
	}{
		"beside others":          {[]Finding{blank(optane), blank(plain)}, []v1alpha1.Role{cache, capacity}},
		"none suits":             {[]Finding{blank(plain)}, []v1alpha1.Role{capacity}},
		"all suit":               {[]Finding{blank(optane), blank(optane + "2")}, []v1alpha1.Role{capacity, capacity}},
		"beside the boot drive":  {[]Finding{blank(optane), found(plain, v1alpha1.ReasonInUse)}, []v1alpha1.Role{capacity, capacity}},
		"in the store already":   {[]Finding{ours(optane), ours(plain)}, []v1alpha1.Role{capacity, capacity}},
		"Optane with mostly QLC": {[]Finding{blank("INTEL HBRPEKNX0202A Optane H10"), blank(plain)}, []v1alpha1.Role{capacity, capacity}},
	} {
		for i := range c.findings {
			c.findings[i].Transport = v1alpha1.TransportNVMe
		}
		auto := target()
		auto.Selection = v1alpha1.DriveSelection{Cache: []v1alpha1.DriveSelector{{Auto: true}}, Capacity: []v1alpha1.DriveSelector{{Transport: "nvme"}}}
		plan := Decide(auto, c.findings)
		require.NotEmpty(t, plan.Open, name)
		require.Empty(t, plan.Unmatched, name)
		for i, f := range plan.Findings {
			require.Equal(t, c.want[i], f.Role, name)
			require.Equal(t, f.Role == cache, f.PickedBecause != "", name)
		}
	}
}
