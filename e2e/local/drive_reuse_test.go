package local_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"regexp"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

func patchFile(t *testing.T, path string, offset int64, data []byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt(data, offset)
	must(t, err)
	must(t, file.Close())
}

func TestFaultDrivesWithAnotherPast(t *testing.T) {
	c := newCluster(t, t.TempDir(), leastMemory).up(t, smallDrives...)
	inTurn(t, []subtest{{"DataLikeASignature", c.testDataLikeASignature}, {"Clone", c.testClonedDrives}, {"RAID", c.testRAIDOverALabel}})
}

func (c *cluster) testDataLikeASignature(t *testing.T) {
	const node = 2
	// The write log goes round, so that it reaches the drive's end.
	v, data := c.anyPathVolume(t, "ring", "16Mi", "compression=none"), randomBytes(9, 16*mib)
	host := v.connect(t, 1)
	for range 17 {
		must(t, write(host, 0, data))
	}
	c.usage(t)
	// The delete takes a checkpoint, which releases the log that has been destaged.
	c.do(t, "delete", "ring")
	c.usage(t)
	store := c.mustStatus(t, node).GetStore()
	c.each(t, "kill", node)

	path := c.path(nodeName(node), driveFiles[0])
	image, err := os.ReadFile(path)
	must(t, err)
	wantEqual(t, "zeros in the last MiB, where most signatures are", bytes.Count(image[255*mib:], []byte{0}), mib)
	// LUKS has a second header here, in a part of the log that is no longer needed.
	patchFile(t, path, 2*mib, []byte("SKUL\xba\xbe\x00\x02"))
	tool(t, "", "sh", "-c", `wipefs "$0" | grep LUKS`, path)
	c.each(t, "start", node)
	c.awaitHealthy(t)
	wantEqual(t, "its store", c.mustStatus(t, node).GetStore(), store)
}

// testClonedDrives follows the advice.
func (c *cluster) testClonedDrives(t *testing.T) {
	const original, clone = 1, 3
	c.each(t, "kill", original, clone)
	copyDrives(t, c.path(nodeName(original)), c.path(nodeName(clone)))
	tool(t, "", "cp", c.path(nodeName(original), "open.json"), c.path(nodeName(clone)))
	c.each(t, "start", original, clone)

	message := awaitCondition(t, c.api(t), v1alpha1.ConditionConfigured, metav1.ConditionFalse, `the data of node "node-1"`, "cloned", "moved", "renamed")
	commands := regexp.MustCompile(`\((wipefs [^)]*)\)`).FindAllStringSubmatch(message, -1)
	wantEqual(t, "commands in "+message, len(commands), len(driveFiles))
	for _, command := range commands {
		tool(t, "", "sh", "-c", command[1])
	}
	c.awaitHealthy(t)
	if c.mustStatus(t, clone).GetStore() == c.mustStatus(t, original).GetStore() {
		t.Fatal("the clone has the original's store")
	}
}

func (c *cluster) testRAIDOverALabel(t *testing.T) {
	const node, offset = 1, 256*mib - 8*kib
	c.each(t, "kill", node)
	// What libblkid needs of mdadm's superblock of version 1.0.
	block, path := make([]byte, 256), c.path(nodeName(node), driveFiles[2])
	copy(block, "\xfc\x4e\x2b\xa9\x01")
	binary.LittleEndian.PutUint64(block[144:], offset/sectorSize)
	patchFile(t, path, offset, block)
	unchanged := keepsBytes(t, path)

	c.each(t, "start", node)
	t.Log(awaitCondition(t, c.api(t), v1alpha1.ConditionConfigured, metav1.ConditionFalse, path, "linux_raid_member", "older Orlop label"))
	c.awaitHealthy(t)
	unchanged()
}
