package local_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

const claimedBytes = 32 * mib

// claimed is a volume that was made for a claim and filled. It has no token, which a node alone could not win.
type claimed struct {
	target
	*model
	name string
	id   v1alpha1.ID
}

// etcdTest has every volume that its subtests have made.
type etcdTest struct {
	*cluster
	volumes []*claimed
}

func TestFaultEtcd(t *testing.T) {
	e := &etcdTest{cluster: newCluster(t, memoryDir(t), leastMemory, "ORLOP_TEST_CONTROL=1").up(t, smallDrives...)}
	e.addVolume(t, "early")
	inTurn(t, []subtest{
		{"RestoredUnderLoad", e.testRestoredUnderLoad},
		{"RestoredWithTheStaleNodeFirst", e.testRestoredWithTheStaleNodeFirst},
		{"Wiped", e.testWiped},
		{"WipedUnderRunningNodes", e.testWipedUnderRunningNodes},
	})
}

// testRestoredUnderLoad restarts none of Orlop's programs, so their caches are from after the backup.
func (e *etcdTest) testRestoredUnderLoad(t *testing.T) {
	early := e.volumes[0]
	backup, late := e.outgrowBackup(t, 3, "late-1")
	host := early.multipath(t, 1, 2)
	// With no trims, every block stays mapped.
	l := early.startLoad(t, mix{reads: 25, partialWrites: 10, maxBlocks: 8}, host)
	e.restoreEtcd(t, backup)
	must(t, l.await(4*mib))
	e.each(t, "start", 3)
	e.awaitMapRestored(t)
	must(t, l.stop())
	host.Close()
	t.Logf("%d commands, none failed; the longest pause was %.2f s", l.commands.Load(), l.longestPause().Seconds())
	e.recoverOrphan(t, 3, late)
}

// testRestoredWithTheStaleNodeFirst leaves a stale node alone with an API that calls it in sync.
func (e *etcdTest) testRestoredWithTheStaleNodeFirst(t *testing.T) {
	// A node that has only just started may yet be evicted and return, and the backup must have the last version.
	eventually(t, func() error {
		version := e.shardMap(t).Version
		time.Sleep(3 * time.Second)
		return errors.Join(e.healthy(t), unless(e.shardMap(t).Version == version, "the map has changed since version %d", version))
	})
	early, old := e.volumes[0], e.shardMap(t)
	backup, late := e.outgrowBackup(t, 2, "late-2")
	e.each(t, "kill", 1, 3)
	e.restoreEtcd(t, backup)
	e.each(t, "start", 2)

	host, read := early.connect(t, 2), make(chan error, manyStripes)
	for i := range int64(manyStripes) {
		go func() {
			block := make([]byte, blockSize)
			err := host.Read(i*mib, block)
			if err == nil {
				err = early.check(int(i*mib/blockSize), block)
			}
			read <- err
		}()
	}
	// It takes 9 s to give up on peers that never answered, and a lone proposal waits 5 s more.
	wantNone(t, read, 20*time.Second)
	wantEqual(t, "the map's version with the stale node alone", e.shardMap(t).Version, old.Version)

	e.each(t, "start", 1, 3)
	for range cap(read) {
		must(t, <-read)
	}
	must(t, early.verify(host))
	host.Close()
	e.awaitMapRestored(t)
	e.recoverOrphan(t, 2, late)
}

func (e *etcdTest) testWiped(t *testing.T) {
	e.each(t, "kill", e.nodes()...)
	id := e.wipeEtcd(t)
	e.each(t, "start", e.nodes()...)
	e.awaitRefusal(t, id)
	e.adopt(t, id, e.volumes...)
	e.attachAdopted(t, e.volumes...)
	e.verifyAdopted(t)
}

// testWipedUnderRunningNodes is for kubelets that have not yet stopped the pods whose objects are gone.
func (e *etcdTest) testWipedUnderRunningNodes(t *testing.T) {
	early := e.volumes[0]
	host := early.multipath(t, e.nodes()...)
	l := early.startLoad(t, everyday, host)
	id := e.wipeEtcd(t)
	e.awaitRefusal(t, id)
	must(t, l.await(4*mib))
	must(t, l.stop())
	host.Close()

	e.adopt(t, id, e.volumes...)
	for _, node := range e.nodes() {
		awaitCondition(t, e.api(t), v1alpha1.ConditionHealthy, metav1.ConditionFalse,
			fmt.Sprintf("%q: its engine still has the key from before the adoption. Delete", nodeName(node)))
	}
	e.each(t, "kill", e.nodes()...)
	e.each(t, "start", e.nodes()...)
	e.attachAdopted(t, e.volumes...)
	e.verifyAdopted(t)
}

// wipeEtcd installs Orlop again in an empty API, and returns the old cluster's id. Like a node pod,
// what follows it comes after the operator has taken up the new StorageCluster.
func (e *etcdTest) wipeEtcd(t *testing.T) string {
	t.Helper()
	var nodes corev1.NodeList
	must(t, e.api(t).List(t.Context(), &nodes))
	old := e.storageCluster(t)
	e.do(t, "kill", "operator")
	e.do(t, "kill", "kubernetes")
	must(t, os.RemoveAll(e.path("control", "etcd")))
	e.do(t, "start", "kubernetes")

	must(t, e.api(t).Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "orlop-system"}}))
	for _, node := range nodes.Items {
		delete(node.Labels, v1alpha1.MemberLabel)
		must(t, e.api(t).Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}}))
	}
	must(t, e.api(t).Create(t.Context(), &v1alpha1.StorageCluster{ObjectMeta: metav1.ObjectMeta{Name: old.Name}, Spec: old.Spec}))
	e.do(t, "start", "operator")
	awaitCondition(t, e.api(t), v1alpha1.ConditionReady, metav1.ConditionFalse)
	return old.Status.ID
}

func (e *etcdTest) awaitRefusal(t *testing.T, id string) {
	t.Helper()
	if e.storageCluster(t).Status.ID == id {
		t.Fatalf("the new StorageCluster has taken the id %s unasked", id)
	}
	awaitCondition(t, e.api(t), v1alpha1.ConditionConfigured, metav1.ConditionFalse, id, "set spec.adopt")
	var maps v1alpha1.ShardMapList
	must(t, e.api(t).List(t.Context(), &maps))
	wantEqual(t, "shard maps before the adoption", len(maps.Items), 0)
}

// verifyAdopted also shows that the cluster fails over and takes writes.
func (e *etcdTest) verifyAdopted(t *testing.T) {
	t.Helper()
	for _, node := range e.nodes() {
		e.verifyAll(t, node)
	}
	e.each(t, "kill", 3)
	e.volumes[0].refill(t)
	e.each(t, "start", 3)
	e.awaitHealthy(t)
	e.verifyAll(t, 3)
}

func (e *etcdTest) addVolume(t *testing.T, name string) *claimed {
	t.Helper()
	v := &claimed{name: name, model: newModel(claimedBytes)}
	v.target = e.anyPathVolume(t, name, "32Mi", "csi.storage.k8s.io/pvc/namespace=shop", "csi.storage.k8s.io/pvc/name=claim-"+name)
	var object v1alpha1.Volume
	must(t, e.api(t).Get(t.Context(), client.ObjectKey{Name: name}, &object))
	v.id = object.Spec.ID
	v.refill(t)
	e.volumes = append(e.volumes, v)
	return v
}

func (v *claimed) refill(t *testing.T) {
	t.Helper()
	host := v.connect(t, 1)
	defer host.Close()
	must(t, v.fill(host))
}

func (e *etcdTest) backUp(t *testing.T) (backup string) {
	t.Helper()
	var state struct{ Kubernetes struct{ Etcd int } }
	text, err := os.ReadFile(e.path("cluster.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &state))
	backup = filepath.Join(t.TempDir(), "backup.db")
	tool(t, "", kubeTool(t, "etcdctl"), fmt.Sprintf("--endpoints=127.0.0.1:%d", state.Kubernetes.Etcd), "snapshot", "save", backup)
	return backup
}

// outgrowBackup takes a backup. It then evicts a node, overwrites every block without it, and makes a volume.
func (e *etcdTest) outgrowBackup(t *testing.T, stale int, name string) (backup string, late *claimed) {
	t.Helper()
	backup = e.backUp(t)
	e.each(t, "kill", stale)
	e.awaitEvicted(t, stale)
	for _, v := range e.volumes {
		v.refill(t)
	}
	return backup, e.addVolume(t, name)
}

func (e *etcdTest) restoreEtcd(t *testing.T, backup string) {
	t.Helper()
	e.do(t, "kill", "kubernetes")
	must(t, os.RemoveAll(e.path("control", "etcd")))
	// Etcd 3.6 restores only with etcdutl, which 3.4 does not have.
	tool(t, "", kubeTool(t, "etcdutl", "etcdctl"), "snapshot", "restore", backup, "--data-dir", e.path("control", "etcd"))
	e.do(t, "start", "kubernetes")
}

// kubeTool returns the first of the programs that is installed.
func kubeTool(t *testing.T, names ...string) string {
	t.Helper()
	dir, err := exec.Command(inCheckout("hack/setup/kube.sh")).Output()
	must(t, err)
	for _, name := range names {
		if path, err := exec.LookPath(filepath.Join(strings.TrimSpace(string(dir)), name)); err == nil {
			return path
		}
	}
	t.Fatalf("none of %q is in %s", names, dir)
	return ""
}

// awaitMapRestored also waits for the stale node's resync, and removes the event for the next restore.
func (e *etcdTest) awaitMapRestored(t *testing.T) {
	t.Helper()
	began, restored := time.Now(), client.MatchingFields{"reason": "MapRestored"}
	var events corev1.EventList
	eventually(t, func() error {
		if must(t, e.api(t).List(t.Context(), &events, restored)); len(events.Items) == 0 {
			return fmt.Errorf("there is no event with %v", restored)
		}
		return nil
	})
	for _, event := range events.Items {
		t.Log(event.Message)
		must(t, e.api(t).Delete(t.Context(), &event))
	}
	e.awaitHealthy(t)
	t.Logf("Healthy %.1f s after all nodes ran", time.Since(began).Seconds())
}

// recoverOrphan checks that a volume whose object was lost is kept and reported, and adopts it.
func (e *etcdTest) recoverOrphan(t *testing.T, stale int, late *claimed) {
	t.Helper()
	for _, node := range e.nodes() {
		eventually(t, func() error {
			var report v1alpha1.StorageNode
			must(t, e.api(t).Get(t.Context(), client.ObjectKey{Name: nodeName(node)}, &report))
			if orphans := report.Status.OrphanedVolumes; !slices.Equal(orphans, []v1alpha1.ID{late.id}) {
				return fmt.Errorf("node %d reports the orphans %v, not %s", node, orphans, late.id)
			}
			return nil
		})
	}
	wantEqual(t, "mapped after the restore", e.usage(t).LogicalBytes, int64(len(e.volumes))*claimedBytes)
	e.adopt(t, e.storageCluster(t).Status.ID, late)
	e.attachAdopted(t, late)
	e.alone(t, stale, func() { e.verifyAll(t, stale) })
}

// adopt sets spec.adopt, and waits for the PersistentVolumes.
func (e *etcdTest) adopt(t *testing.T, id string, lost ...*claimed) {
	t.Helper()
	began := time.Now()
	e.patchSpec(t, `{"adopt": %q}`, id)
	for _, v := range lost {
		var pv corev1.PersistentVolume
		eventually(t, func() error { return e.api(t).Get(t.Context(), client.ObjectKey{Name: v.name}, &pv) })
		wantEqual(t, "the reclaim policy", pv.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
		wantEqual(t, "the claim", pv.Spec.ClaimRef.Namespace+"/"+pv.Spec.ClaimRef.Name, "shop/claim-"+v.name)
		wantEqual(t, "the capacity", pv.Spec.Capacity.Storage().Value(), claimedBytes)
		wantEqual(t, "the volume handle", pv.Spec.CSI.VolumeHandle, v.name)
	}
	t.Logf("%d PersistentVolumes were back %.1f s after spec.adopt was set", len(lost), time.Since(began).Seconds())
}

func (e *etcdTest) attachAdopted(t *testing.T, lost ...*claimed) {
	t.Helper()
	e.awaitHealthy(t)
	e.patchSpec(t, `{"adopt": null}`)
	for _, v := range lost {
		v.target = e.anyPathVolume(t, v.name, "32Mi")
	}
}

func (e *etcdTest) verifyAll(t *testing.T, node int) {
	t.Helper()
	for _, v := range e.volumes {
		host := v.connect(t, node)
		if err := v.verify(host); err != nil {
			t.Fatalf("volume %s through node %d: %v", v.name, node, err)
		}
		host.Close()
	}
}

func (c *cluster) storageCluster(t *testing.T) *v1alpha1.StorageCluster {
	t.Helper()
	storage := &v1alpha1.StorageCluster{}
	must(t, c.api(t).Get(t.Context(), client.ObjectKey{Name: "main"}, storage))
	return storage
}

func (c *cluster) patchSpec(t *testing.T, format string, args ...any) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"spec": `+format+`}`, args...)
	must(t, c.api(t).Patch(t.Context(), c.storageCluster(t), client.RawPatch(types.MergePatchType, patch)))
}
