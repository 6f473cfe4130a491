package node

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/csitest"
	"orlop.io/orlop/csi-driver/internal/mounts"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/nvme"
)

// TestNode runs the service with the chart's role and policy, and with the real mkfs and blkid.
func TestNode(t *testing.T) {
	cluster := csitest.Install(t)
	api := cluster.OnNode(t, "orlop-csi-node", "n1")
	for name, test := range map[string]func(*rig){
		"filesystem":      (*rig).testFilesystem,
		"xfs":             (*rig).testXFS,
		"raw":             (*rig).testRaw,
		"keys":            (*rig).testKeys,
		"secret-nqn":      (*rig).testSecretNQN,
		"resumed-bind":    (*rig).testResumedBind,
		"one-pod":         (*rig).testOnePod,
		"resumed-format":  (*rig).testResumedFormat,
		"restored-etcd":   (*rig).testRestoredEtcd,
		"damaged":         (*rig).testDamaged,
		"unreadable":      (*rig).testUnreadable,
		"read-only-many":  (*rig).testReadOnlyMany,
		"grown":           (*rig).testGrown,
		"resumed-growth":  (*rig).testResumedGrowth,
		"no-nvme-tcp":     (*rig).testNoDriver,
		"not-staged":      (*rig).testNotStaged,
		"gateways-down":   (*rig).testGatewaysDown,
		"forced-detach":   (*rig).testForcedDetach,
		"other-ways":      (*rig).testOtherWays,
		"new-gateways":    (*rig).testNewGateways,
		"shut-down":       (*rig).testShutDown,
		"mend-at-unstage": (*rig).testMendDuringUnstage,
		"abandoned":       (*rig).testAbandoned,
		"stage-in-vain":   (*rig).testGatewaysLostDuringStage,
		"slow-unstage":    (*rig).testSlowUnstage,
		"unstage-in-vain": (*rig).testUnstageWithoutGateways,
	} {
		t.Run(name, func(t *testing.T) { test(newRig(t, cluster, api, name)) })
	}
}

// rig is a node to which a blank volume is attached.
type rig struct {
	*testing.T
	cluster         *csitest.Cluster
	kernel          *kernel
	service         *Service
	volume          *v1alpha1.Volume
	staging, target string
}

func newRig(t *testing.T, cluster *csitest.Cluster, api client.WithWatch, name string) *rig {
	volume := apitest.Volume(name, 1000, 3)
	volume.Spec.SizeBytes = 32 << 20
	if name == "xfs" {
		volume.Spec.SizeBytes = 300 << 20
	}
	volume.Annotations = map[string]string{content.Annotation: string(content.Blank)}
	require.NoError(t, cluster.Create(t.Context(), volume))

	dir := t.TempDir()
	device := nvme.Device{UUID: volume.Spec.UUID, Path: filepath.Join(dir, "device"), Size: volume.Spec.SizeBytes}
	require.NoError(t, touch(device.Path))
	require.NoError(t, os.Truncate(device.Path, device.Size))
	k := &kernel{device: device, flushed: make(chan struct{}), table: map[string]mounts.Mount{}, options: map[string][]string{}}
	r := &rig{
		T: t, cluster: cluster, kernel: k, volume: volume, staging: filepath.Join(dir, "staging"), target: filepath.Join(dir, "target"),
		service: &Service{Name: "n1", Namespace: csitest.Namespace, TicketDir: filepath.Join(dir, "tickets"), API: api, Watcher: api, Initiator: k, Mounts: k, Patience: 200 * time.Millisecond},
	}
	r.attach()
	return r
}

func (r *rig) change(edit func()) {
	require.NoError(r, r.cluster.Change(r.Context(), r.volume, edit))
}

// attach replaces any attachment with a new one.
func (r *rig) attach() {
	r.change(func() {
		r.volume.Spec.Attachments = nil
		apitest.Attach(r.volume, "n1", false, "n1", "n2", "n3")
		r.volume.Spec.Attachments[0].Authenticate = r.volume.Name == "keys"
		r.volume.Spec.Attachments[0].NQN = nqn.Subsystem(r.volume.Name, string(r.volume.Spec.ID), r.volume.Spec.AttachEpoch)
	})
	state := v1alpha1.AttachmentStatus{Epoch: r.volume.Spec.AttachEpoch, Host: "n1", Ready: true}
	for i := 1; i <= 3; i++ {
		state.Paths = append(state.Paths, v1alpha1.Path{Node: fmt.Sprint("n", i), Address: fmt.Sprint("127.0.0.", i), Port: 4460, Exported: true})
	}
	r.volume.Status.Attachments = []v1alpha1.AttachmentStatus{state}
	require.NoError(r, r.cluster.Status().Update(r.Context(), r.volume))
}

func (r *rig) record(state content.State) {
	r.change(func() { r.volume.Annotations = map[string]string{content.Annotation: string(state)} })
}

func (r *rig) recorded() content.State {
	volume := &v1alpha1.Volume{}
	require.NoError(r, r.cluster.Get(r.Context(), client.ObjectKeyFromObject(r.volume), volume))
	return content.Of(volume)
}

func (r *rig) stage(use *csi.VolumeCapability) error {
	_, err := r.service.NodeStageVolume(r.Context(), &csi.NodeStageVolumeRequest{VolumeId: r.volume.Name, StagingTargetPath: r.staging, VolumeCapability: use})
	return err
}

func (r *rig) unstage() error {
	_, err := r.service.NodeUnstageVolume(r.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: r.volume.Name, StagingTargetPath: r.staging})
	return err
}

func (r *rig) publish(use *csi.VolumeCapability, readOnly bool) error {
	_, err := r.service.NodePublishVolume(r.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: r.volume.Name, StagingTargetPath: r.staging, TargetPath: r.target, VolumeCapability: use, Readonly: readOnly,
		PublishContext: map[string]string{"nqn": r.volume.Spec.Attachments[0].NQN},
	})
	return err
}

func (r *rig) unpublish() error {
	_, err := r.service.NodeUnpublishVolume(r.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: r.volume.Name, TargetPath: r.target})
	return err
}

func (r *rig) stats() ([]*csi.VolumeUsage, error) {
	response, err := r.service.NodeGetVolumeStats(r.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: r.volume.Name, VolumePath: r.target})
	return response.GetUsage(), err
}

func (r *rig) write(offset int64, data []byte) {
	file, err := os.OpenFile(r.kernel.device.Path, os.O_WRONLY, 0)
	require.NoError(r, err)
	_, err = file.WriteAt(data, offset)
	require.NoError(r, err)
	require.NoError(r, file.Close())
}

func (r *rig) read() []byte {
	data, err := os.ReadFile(r.kernel.device.Path)
	require.NoError(r, err)
	return data
}

func (r *rig) digest() [sha256.Size]byte { return sha256.Sum256(r.read()) }

// ext4UUID changes with each format.
func (r *rig) ext4UUID() []byte { return r.read()[1024+0x68:][:16] }
