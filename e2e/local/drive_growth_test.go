package local_test

import (
	"encoding/json"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
)

func TestFaultDrivesGrow(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append(smallDrives, "--nodes", "1")...)
	pid, v, m := c.pid(t, "node-1/engine"), c.volume(t, "first", "256Mi"), newModel(256*mib)
	must(t, m.fill(v.connect(t, 1)))

	spec := c.storageCluster(t).Spec
	for _, drive := range spec.NodeOverrides[0].Drives.Capacity {
		drive.File.Size = resource.MustParse("1Gi")
	}
	overrides, err := json.Marshal(spec.NodeOverrides)
	must(t, err)
	c.patchSpec(t, `{"nodeOverrides": %s}`, overrides)
	eventually(t, func() error {
		capacity := c.mustStatus(t, 1).GetPool().GetCapacityBytes()
		return unless(capacity > 2040*mib, "its capacity is %d MiB", capacity/mib)
	})
	wantEqual(t, "its engine's pid", c.pid(t, "node-1/engine"), pid)

	// More than the old drives could hold.
	second, data := c.volume(t, "second", "768Mi"), randomBytes(1, 768*mib)
	must(t, write(second.connect(t, 1), 0, data))
	c.usage(t)
	c.each(t, "kill", 1)
	c.each(t, "start", 1)
	must(t, m.verify(v.connect(t, 1)))
	must(t, expect(0, data, second.connect(t, 1)))
}
