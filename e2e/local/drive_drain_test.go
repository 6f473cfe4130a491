package local_test

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// evictions goes by the events, since the map also changes when shards follow a node's room.
func (c *cluster) evictions(t *testing.T) (count int) {
	t.Helper()
	var events corev1.EventList
	must(t, c.api(t).List(t.Context(), &events))
	for _, event := range events.Items {
		count += strings.Count(event.Message, " is evicted")
	}
	return count
}

func (c *cluster) testDrainDrive(t *testing.T) {
	const node = 1
	drive := func(n int) string { return "drain node-1 " + c.path(nodeName(node), driveFiles[n]) }
	drain := func(n int) {
		output, err := c.orlop(strings.Fields(drive(n))...)
		must(t, errors.Join(err, mentions(output, "can be removed")))
	}
	before, pid := c.mustStatus(t, node), c.pid(t, nodeName(node)+"/engine")
	pinned, data := c.volume(t, "pinned", "16Mi", "replicationFactor=1"), randomBytes(5, 16*mib)
	host := pinned.connect(t, 1)
	must(t, write(host, 0, data))
	host.Close()
	c.usage(t)

	c.orlopRefuses(t, "drain node-1 /dev/sdz", "fits 0 drives")
	c.orlopRefuses(t, drive(1)+" --undo", "not being drained")
	c.orlopRefuses(t, drive(0), "write log", "whole node")
	evictions := c.evictions(t)
	c.underLoad(t, func(target, *load) { drain(1) })
	c.orlopRefuses(t, drive(2), "last capacity drive")
	c.awaitOutput(t, "drives node-1", "Drained")
	c.awaitOutput(t, "status -o yaml", "state: healthy", "problems: []")
	wantEqual(t, "evictions", c.evictions(t), evictions)
	wantEqual(t, "its engine's pid", c.pid(t, nodeName(node)+"/engine"), pid)
	wantEqual(t, "its capacity", c.mustStatus(t, node).GetPool().GetCapacityBytes(), before.GetPool().GetCapacityBytes()/2)

	// The engine has let go of it. The pinned volume has no other copy, so it shows that nothing was left there.
	file, err := os.OpenFile(c.path(nodeName(node), driveFiles[1]), os.O_RDWR, 0)
	must(t, err)
	must(t, errors.Join(syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), file.Truncate(0), file.Truncate(256*mib), file.Close()))
	c.awaitOutput(t, drive(1)+" --undo", "once it is wiped")
	eventually(t, func() error {
		capacity := c.mustStatus(t, node).GetPool().GetCapacityBytes()
		return unless(capacity == before.GetPool().GetCapacityBytes(), "its capacity with the wiped drive is %d", capacity)
	})
	c.underLoad(t, func(_ target, l *load) { must(t, l.await(64*mib)) })
	wantEqual(t, "its engine's pid", c.pid(t, nodeName(node)+"/engine"), pid)

	// The cache drive is replaced.
	spec := c.storageCluster(t).Spec
	drives := &spec.NodeOverrides[node-1].Drives
	successor := *drives.Cache[0].DeepCopy()
	successor.File.Path = makeFile(t, c.path(nodeName(node), "successor.img"), nil)
	drives.Cache = append(drives.Cache, successor)
	overrides, err := json.Marshal(spec.NodeOverrides)
	must(t, err)
	c.patchSpec(t, `{"nodeOverrides": %s}`, overrides)
	c.awaitOutput(t, "drives node-1 -o json", "stands by")
	c.underLoad(t, func(target, *load) { drain(0) })
	wantEqual(t, "evictions", c.evictions(t), evictions)
	wantEqual(t, "its engine's pid", c.pid(t, nodeName(node)+"/engine"), pid)
	c.overwrite(t, node, driveFiles[0], mib, 64*mib)

	c.each(t, "kill", node)
	eventually(t, func() error { return unless(c.evictions(t) > evictions, "no event tells of an eviction") })
	c.each(t, "start", node)
	c.awaitHealthy(t)
	must(t, expect(0, data, pinned.connect(t, 1)))
	wantEqual(t, "its capacity after a restart", c.mustStatus(t, node).GetPool().GetCapacityBytes(), before.GetPool().GetCapacityBytes())
	c.do(t, "delete", "pinned")
}
