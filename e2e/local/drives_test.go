package local_test

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

var driveFiles = []string{"cache.img", "capacity-0.img", "capacity-1.img"}

// awaitCondition returns the StorageCluster's condition's message, once it has all of these words.
func awaitCondition(t *testing.T, api client.Client, kind string, status metav1.ConditionStatus, words ...string) (message string) {
	t.Helper()
	eventually(t, func() error {
		var storage v1alpha1.StorageCluster
		must(t, api.Get(t.Context(), client.ObjectKey{Name: "main"}, &storage))
		condition := meta.FindStatusCondition(storage.Status.Conditions, kind)
		if condition == nil || condition.Status != status || condition.ObservedGeneration != storage.Generation {
			return fmt.Errorf("%s is not %s: %+v", kind, status, condition)
		}
		message = condition.Message
		return mentions(message, words...)
	})
	return message
}

func tool(t *testing.T, input string, args ...string) {
	t.Helper()
	command := exec.Command(args[0], args[1:]...)
	command.Stdin = strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v: %s", args, err, output)
	}
}

func makeFile(t *testing.T, path string, start []byte) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, start, 0o600))
	must(t, os.Truncate(path, 256*mib))
	return path
}

// physicalVolume is the start of an LVM drive. pvcreate works only on block devices.
func physicalVolume() []byte {
	start := make([]byte, 2*sectorSize)
	label := start[sectorSize:]
	copy(label, "LABELONE\x01")
	label[20] = 32
	copy(label[24:], "LVM2 001"+strings.Repeat("Orlop123", 4))
	binary.LittleEndian.PutUint32(label[16:], ^crc32.Update(^uint32(0xf597a6cf), crc32.IEEETable, label[20:]))
	return start
}

// keepsBytes returns a check that the files are as they are now.
func keepsBytes(t *testing.T, paths ...string) func() {
	digest := func(path string) string {
		file, err := os.Open(path)
		must(t, err)
		defer func() { must(t, file.Close()) }()
		hash := sha256.New()
		_, err = io.Copy(hash, file)
		must(t, err)
		return fmt.Sprintf("%x", hash.Sum(nil))
	}
	before := map[string]string{}
	for _, path := range paths {
		before[path] = digest(path)
	}
	return func() {
		t.Helper()
		for path, want := range before {
			wantEqual(t, path, digest(path), want)
		}
	}
}

func TestRefusedDrives(t *testing.T) {
	first := newCluster(t, t.TempDir(), leastMemory).up(t, append([]string{"--nodes", "1"}, smallDrives...)...)
	second := newCluster(t, t.TempDir(), leastMemory)

	filesystem := makeFile(t, second.path("node-3", "cache.img"), nil)
	tool(t, "", "mkfs.ext4", "-q", filesystem)
	partitioned := makeFile(t, second.path("node-3", "capacity-0.img"), nil)
	tool(t, "label: gpt\n,,\n", "sfdisk", "-q", partitioned)
	lvm := makeFile(t, second.path("node-3", "capacity-1.img"), physicalVolume())
	foreign := makeFile(t, second.path("node-2", "capacity-0.img"), nil)
	tool(t, "", "cp", "--sparse=always", first.path("node-1", "capacity-0.img"), foreign)
	unchanged := keepsBytes(t, filesystem, partitioned, lvm, foreign)

	t.Run("BeforeForming", func(t *testing.T) {
		second.refuses(t, append([]string{"up"}, smallDrives...),
			"needs 3 nodes with usable drives", "add nodes", "wipe",
			filesystem, "ext4", partitioned, "partition table", lvm, "LVM", foreign, "another Orlop cluster")
		wantEqual(t, "processes left by a failed up", fmt.Sprint(second.processes(t)), "[]")
		if _, err := os.Stat(second.path("node-1", "cache.img")); err == nil {
			t.Error("a failed up left the drives that it made")
		}
	})

	t.Run("WhileServing", func(t *testing.T) {
		api := first.api(t)
		storage := &v1alpha1.StorageCluster{ObjectMeta: metav1.ObjectMeta{Name: "main"}}
		patch := func(operation string) {
			text := `[{"path": "/spec/nodeOverrides/0/drives/capacity/2", ` + operation + `}]`
			must(t, api.Patch(t.Context(), storage, client.RawPatch(types.JSONPatchType, []byte(text))))
		}
		first.underLoad(t, func(target, *load) {
			for selector, words := range map[string][]string{
				`{"model": "NO SUCH MODEL*"}`:                                    {"NO SUCH MODEL", "matches no drive", "kubectl get drives"},
				fmt.Sprintf(`{"file": {"path": %q, "size": "1Gi"}}`, filesystem): {filesystem, "ext4", "wipe"},
			} {
				patch(`"op": "add", "value": ` + selector)
				t.Log(awaitCondition(t, api, v1alpha1.ConditionConfigured, metav1.ConditionFalse, words...))
				patch(`"op": "remove"`)
				awaitCondition(t, api, v1alpha1.ConditionConfigured, metav1.ConditionTrue)
			}
		})
	})
	unchanged()
}
