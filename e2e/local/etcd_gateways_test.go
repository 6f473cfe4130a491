package local_test

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"orlop.io/orlop/api/v1alpha1"
)

func TestFaultRestoreFromBeforeNewGateways(t *testing.T) {
	e := &etcdTest{cluster: newCluster(t, memoryDir(t), leastMemory, "ORLOP_TEST_CONTROL=1").up(t, smallDrives...)}
	moved, limited := e.volume(t, "moved", "1Mi"), "limited"
	e.volume(t, limited, "1Mi")
	data := randomBytes(1, blockSize)
	host := moved.connect(t, 1)
	must(t, host.Write(0, data))
	await := func(name, reason string, holds func(*v1alpha1.Volume) bool) {
		t.Helper()
		eventually(t, func() error {
			volume := e.volumeObject(t, name)
			ready := meta.FindStatusCondition(volume.Status.Conditions, v1alpha1.ConditionReady)
			return unless(ready.Reason == reason && holds(volume), "Volume %q is %+v", name, volume)
		})
	}
	isFenced := func(v *v1alpha1.Volume) bool { return v.Status.FencedGeneration == v.Generation }
	change := func(name string, edit func(*v1alpha1.VolumeSpec)) {
		eventually(t, func() error {
			volume := e.volumeObject(t, name)
			edit(&volume.Spec)
			return e.api(t).Update(t.Context(), volume)
		})
	}
	hasMoved := func(v *v1alpha1.Volume) bool {
		return isFenced(v) && slices.Equal(v.Spec.Attachments[0].Gateways, []string{"node-1", "node-2", v1alpha1.NoGateway, "node-3"})
	}
	await("moved", "Stored", isFenced)
	await(limited, "Stored", isFenced)
	backup := e.backUp(t)

	// The operator adds the gateway again, which is a second change.
	change("moved", func(spec *v1alpha1.VolumeSpec) { spec.Attachments[0].Gateways[2] = v1alpha1.NoGateway })
	await("moved", "Stored", hasMoved)
	change(limited, func(spec *v1alpha1.VolumeSpec) { spec.IOPSLimit = 1000 })
	await(limited, "Stored", isFenced)
	revision := e.volumeObject(t, "moved").Revision()

	e.restoreEtcd(t, backup)
	await("moved", "Stored", hasMoved)
	wantEqual(t, "the revision", e.volumeObject(t, "moved").Revision(), revision)
	must(t, host.Write(0, data))
	await(limited, v1alpha1.ReasonOlderThanData, func(v *v1alpha1.Volume) bool { return v.Spec.IOPSLimit == 0 })
}
