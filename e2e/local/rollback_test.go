package local_test

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// loseLastCopy writes with node 1 alone, and then leaves only node 2 up. It returns the id that the status offers.
func (c *cluster) loseLastCopy(t *testing.T, v target, data []byte, meanwhile func()) string {
	t.Helper()
	c.each(t, "kill", 2)
	c.awaitEvicted(t, 2)
	host := v.connect(t, 1)
	must(t, write(host, 0, data))
	host.Close()
	meanwhile()
	c.each(t, "kill", 1)
	c.each(t, "start", 2)
	message := awaitCondition(t, c.api(t), v1alpha1.ConditionReady, metav1.ConditionFalse, `in sync only on node "node-1"`, "rollBackAcceptingDataLoss")
	t.Log(message)
	return regexp.MustCompile(`outage-\w{8}`).FindString(message)
}

func TestFaultLastCopyLost(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "2"}, smallDrives...)...)
	older, lost, newer := randomBytes(1, 16*mib), randomBytes(2, 16*mib), randomBytes(3, 16*mib)
	v := c.anyPathVolume(t, "data", "16Mi")
	host := v.connect(t, 1)
	must(t, write(host, 0, older))
	host.Close()
	must(t, c.api(t).Create(t.Context(), &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeSpec{
		AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("16Mi")},
		ClaimRef:               &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: "default", Name: "claim"},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: v1alpha1.CSIDriverName, VolumeHandle: "data"}},
	}}))
	c.do(t, "snapshot", "data", "early")
	// The map keeps whole seconds.
	time.Sleep(time.Second)

	began := time.Now().Truncate(time.Second)
	var written time.Time
	id := c.loseLastCopy(t, v, lost, func() {
		written = time.Now()
		c.do(t, "snapshot", "data", "late")
	})
	wantEqual(t, "rollbacks before the order", len(c.shardMap(t).Rollbacks), 0)
	order := fmt.Appendf(nil, `{"spec": {"rollBackAcceptingDataLoss": [%q]}}`, id)
	must(t, c.api(t).Patch(t.Context(), &v1alpha1.StorageCluster{ObjectMeta: metav1.ObjectMeta{Name: "main"}}, client.RawPatch(types.MergePatchType, order)))
	awaitCondition(t, c.api(t), v1alpha1.ConditionReady, metav1.ConditionTrue)

	rollback := c.shardMap(t).Rollbacks[0]
	if rollback.To.Time.Before(began) || rollback.To.After(written) || rollback.Undated > 0 {
		t.Fatalf("node 2 was evicted between %v and %v, but the map says %+v", began, written, rollback)
	}
	to := "went back to " + rollback.To.UTC().Format(time.RFC3339)
	t.Log(awaitCondition(t, c.api(t), v1alpha1.ConditionConfigured, metav1.ConditionFalse, to, `Volume "data" may have lost data`))
	eventually(t, func() error {
		var events corev1.EventList
		must(t, c.api(t).List(t.Context(), &events, client.MatchingFields{"reason": "RolledBack"}))
		for _, name := range []string{"data", "claim", "late"} {
			if !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.InvolvedObject.Name == name && mentions(e.Message, to) == nil }) {
				return fmt.Errorf("%s has no event", name)
			}
		}
		return nil
	})
	var early v1alpha1.Snapshot
	must(t, c.api(t).Get(t.Context(), client.ObjectKey{Name: "early"}, &early))
	wantEqual(t, "an earlier snapshot is said to be rolled back", meta.IsStatusConditionTrue(early.Status.Conditions, v1alpha1.ConditionRolledBack), false)

	t.Log("the host that was attached gets errors, and a new attachment works")
	host = v.connect(t, 2)
	if host.Read(0, make([]byte, blockSize)) == nil || host.Write(0, newer[:blockSize]) == nil {
		t.Fatal("an attachment from before the rollback still serves")
	}
	host.Close()
	_, err := csi.NewControllerClient(c.csi(t)).ControllerUnpublishVolume(t.Context(),
		&csi.ControllerUnpublishVolumeRequest{VolumeId: "data", NodeId: v1alpha1.TestHost})
	must(t, err)
	v = c.anyPathVolume(t, "data", "16Mi")
	host = v.connect(t, 2)
	must(t, expect(0, older, host))
	must(t, write(host, 0, newer[:8*mib]))
	fresh := c.volume(t, "fresh", "16Mi").multipath(t, 2)
	must(t, write(fresh, 0, newer))
	must(t, expect(0, newer, fresh))
	fresh.Close()
	host.Close()

	t.Log("the lost node returns")
	c.each(t, "start", 1)
	c.awaitHealthy(t)
	v.onEachPath(t, func(host disk) error { return expect(0, slices.Concat(newer[:8*mib], older[8*mib:]), host) })
	c.do(t, "delete", "late")
	c.do(t, "snapshot", "data", "again")

	t.Log("the order is still there in the next outage")
	if c.loseLastCopy(t, v, lost, func() {}) == id {
		t.Fatal("the next outage has the same id")
	}
	// Longer than an engine waits for a peer that has never answered, and its agent with a lone proposal.
	time.Sleep(16 * time.Second)
	wantEqual(t, "rollbacks", len(c.shardMap(t).Rollbacks), 1)
	c.each(t, "start", 1)
	c.awaitHealthy(t)
	v.onEachPath(t, func(host disk) error { return expect(0, lost, host) })
}
