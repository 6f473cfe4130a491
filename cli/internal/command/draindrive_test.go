package command

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

func TestTheCacheDrivesThatHoldTheLogAreDrainedTogether(t *testing.T) {
	drive := func(name string, role v1alpha1.Role, reason string) v1alpha1.Drive {
		return v1alpha1.Drive{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1alpha1.DriveStatus{
			Role: role, Conditions: []metav1.Condition{{Type: v1alpha1.ConditionUsable, Reason: reason}},
		}}
	}
	all := []v1alpha1.Drive{
		drive("first", v1alpha1.RoleCache, v1alpha1.ReasonClaimed), drive("second", v1alpha1.RoleCache, v1alpha1.ReasonClaimed),
		drive("standby", v1alpha1.RoleCache, v1alpha1.ReasonBlank), drive("data", v1alpha1.RoleCapacity, v1alpha1.ReasonClaimed),
	}
	for name, want := range map[string][]v1alpha1.Drive{"second": {all[1], all[0]}, "standby": {all[2]}, "data": {all[3]}} {
		got, err := pickDrives(all, "n", name)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}
