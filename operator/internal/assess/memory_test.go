package assess

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

func TestEngineMemory(t *testing.T) {
	drive := func(node, size string, role v1alpha1.Role, reason string) v1alpha1.Drive {
		status := v1alpha1.DriveStatus{Node: node, Size: resource.MustParse(size), Role: role}
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionUsable, reason != v1alpha1.ReasonInUse, reason, "")
		return v1alpha1.Drive{Status: status}
	}
	for name, c := range map[string]struct {
		// Node a has two capacity drives of this size.
		each, explicit, hugepages string
		earlier                   int64
		want, reason              string
	}{
		"a small node":                       {each: "512Gi", want: "1Gi"},
		"just over":                          {each: "600G", want: "1536Mi"},
		"the same step":                      {each: "1700G", want: "1536Mi"},
		"a large node":                       {each: "16T", want: "5632Mi"},
		"it does not shrink":                 {each: "1G", earlier: 3 << 30, want: "3Gi"},
		"a trial":                            {each: "100G", explicit: "256Mi", want: "256Mi"},
		"too little for a small node":        {each: "500G", explicit: "256Mi", want: "256Mi", reason: "MemoryLow"},
		"the old default":                    {each: "2T", explicit: "1Gi", want: "1Gi", reason: "MemoryLow"},
		"enough, though under the next step": {each: "2T", explicit: "1700Mi", earlier: 8 << 30, want: "1700Mi"},
		"more than a node has":               {each: "1G", explicit: "64Gi", want: "64Gi", reason: "NodeTooSmall"},
		"the hugepages that are set aside":   {each: "16T", hugepages: "2Gi", want: "2Gi", reason: "MemoryLow"},
		"too few hugepages":                  {each: "1G", hugepages: "512Mi", want: "1Gi", reason: "NodeTooSmall"},
	} {
		o := formed(t)
		o.node("c").Status.Allocatable = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("32Gi")}
		if o.Cluster.Spec.Hugepages = c.hugepages != ""; c.hugepages != "" {
			o.node("c").Status.Allocatable[resources.Hugepages] = resource.MustParse(c.hugepages)
		}
		if c.explicit != "" {
			o.Cluster.Spec.Memory = new(resource.MustParse(c.explicit))
		}
		o.SizeEngines([]v1alpha1.Drive{
			drive("a", c.each, v1alpha1.RoleCapacity, v1alpha1.ReasonClaimed), drive("a", c.each, v1alpha1.RoleCapacity, v1alpha1.ReasonBlank),
			drive("b", c.each, v1alpha1.RoleCapacity, v1alpha1.ReasonClaimed), drive("a", "99T", v1alpha1.RoleCache, v1alpha1.ReasonClaimed),
			drive("a", "99T", v1alpha1.RoleCapacity, v1alpha1.ReasonInUse), drive("a", "99T", "", v1alpha1.ReasonBlank),
		}, c.earlier)
		require.Equal(t, []string{c.want, c.reason}, []string{quantity(o.Memory.Bytes), append(o.Memory.problems, Problem{})[0].Reason}, name)
	}
}
