package local_test

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// The node's state folder and logs are on the same filesystem as its drives, as they are in the samples.
func TestFaultFullFilesystem(t *testing.T) {
	const node = 3
	dir := t.TempDir()
	folder := dir + "/" + nodeName(node)
	must(t, os.Mkdir(folder, 0o755))
	if err := syscall.Mount("none", folder, "tmpfs", 0, "size=192m"); err != nil {
		t.Fatalf("mounting a tmpfs: %v. Run as root, or run: make faults", err)
	}
	c := newCluster(t, dir, leastMemory)
	// This runs first, since the folder cannot be removed under a mount.
	t.Cleanup(func() {
		_, err := c.try("down")
		must(t, errors.Join(err, syscall.Unmount(folder, syscall.MNT_DETACH)))
	})
	c.up(t, smallDrives...)
	v, data := c.anyPathVolume(t, "data", "32Mi"), randomBytes(3, 32*mib)
	host, before := v.connect(t, 1), c.mustStatus(t, node)
	must(t, write(host, 0, data[:16*mib]))

	ballast := folder + "/ballast"
	wantError(t, os.WriteFile(ballast, make([]byte, 192*mib), 0o600), syscall.ENOSPC)
	must(t, write(host, 16*mib, data[16*mib:]))
	c.awaitEvicted(t, node)

	// A drive that fails is given up within this time.
	time.Sleep(25 * time.Second)
	wantEqual(t, "its state", c.mustStatus(t, node).GetState(), enginepb.State_STATE_FAILED)
	t.Log(awaitCondition(t, c.api(t), v1alpha1.ConditionHealthy, metav1.ConditionFalse, folder, "filesystem", "is full", "free space"))

	must(t, os.Remove(ballast))
	c.awaitHealthy(t)
	after := c.mustStatus(t, node)
	wantEqual(t, "its store", after.GetStore(), before.GetStore())
	wantEqual(t, "its capacity", after.GetPool().GetCapacityBytes(), before.GetPool().GetCapacityBytes())
	wantEqual(t, "what was given up", len(c.warnings(t, "DriveGivenUp"))+len(c.warnings(t, "StoreGivenUp")), 0)
	c.alone(t, node, func() { must(t, expect(0, data, v.connect(t, node))) })
}
