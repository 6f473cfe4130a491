package controller

import (
	"context"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

const gib = 1 << 30

// rig is a service on a fake API, with one node and the volumes "a" and "b" of 1 GiB. The tests play the operator.
type rig struct {
	*testing.T
	api     client.WithWatch
	service *Service
	cluster *v1alpha1.StorageCluster
	node    *v1alpha1.StorageNode
}

func newRig(t *testing.T) *rig {
	scheme := runtime.NewScheme()
	require.NoError(t, v1alpha1.AddToScheme(scheme))
	require.NoError(t, corev1.AddToScheme(scheme))
	member := v1alpha1.Member{Node: "n1", Store: v1alpha1.NewID(1)}
	r := &rig{T: t, cluster: &v1alpha1.StorageCluster{
		ObjectMeta: metav1.ObjectMeta{Name: "main"}, Spec: v1alpha1.StorageClusterSpec{ReplicationFactor: 1},
		Status: v1alpha1.StorageClusterStatus{ShardMap: "main-rf1", Nodes: []v1alpha1.ClusterNode{{Name: "n1", Up: true}}},
	}, node: &v1alpha1.StorageNode{
		ObjectMeta: metav1.ObjectMeta{Name: "n1"}, Status: v1alpha1.StorageNodeStatus{Store: member.Store, Pool: &v1alpha1.PoolReport{AvailableBytes: 100 * gib}},
	}}
	shardMap := &v1alpha1.ShardMap{ObjectMeta: metav1.ObjectMeta{Name: "main-rf1"}, Spec: v1alpha1.ShardMapSpec{
		ReplicationFactor: 1, Members: []v1alpha1.Member{member}, Shards: []v1alpha1.Shard{{InSync: []v1alpha1.ID{member.Store}}},
		Plan: v1alpha1.Plan{Shards: []v1alpha1.PlannedShard{{Homes: []v1alpha1.ID{member.Store}}}},
	}}
	r.api = fake.NewClientBuilder().WithScheme(scheme).WithObjects(r.cluster, r.node, shardMap).
		WithIndex(&v1alpha1.Snapshot{}, "spec.group.id", func(object client.Object) []string {
			if group := object.(*v1alpha1.Snapshot).Spec.Group; group != nil {
				return []string{string(group.ID)}
			}
			return nil
		}).Build()
	r.service = &Service{API: r.api}
	for i, name := range []string{"a", "b"} {
		volume := apitest.Volume(name, 1000+uint64(i), 1)
		volume.Spec.SectorSize = defaultSectorSize
		require.NoError(t, r.api.Create(t.Context(), volume))
		r.report(volume, "Stored")
	}
	return r
}

func (r *rig) report(object v1alpha1.Stored, reason string) {
	state := v1alpha1.VolumeStatus{Taken: reason == "Stored" && object.AsVolume().Spec.Origin != nil || object.AsVolume().Status.Taken}
	v1alpha1.SetCondition(&state.Conditions, 1, v1alpha1.ConditionReady, reason == "Stored", reason, "The cause.")
	object.SetStatus(state)
	require.NoError(r, r.api.Update(r.Context(), object))
}

func (r *rig) volume(name string) *v1alpha1.Volume {
	volume := &v1alpha1.Volume{}
	require.NoError(r, r.api.Get(r.Context(), client.ObjectKey{Name: name}, volume))
	return volume
}

// cuts lists the snapshots and the clones.
func (r *rig) cuts() (objects []v1alpha1.Stored) {
	var snapshots v1alpha1.SnapshotList
	var volumes v1alpha1.VolumeList
	require.NoError(r, r.api.List(r.Context(), &snapshots))
	require.NoError(r, r.api.List(r.Context(), &volumes))
	for i := range snapshots.Items {
		objects = append(objects, &snapshots.Items[i])
	}
	for i := range volumes.Items {
		if volumes.Items[i].Spec.Origin != nil {
			objects = append(objects, &volumes.Items[i])
		}
	}
	return objects
}

// briefly is the context of a call that may wait in vain. The fake API ignores it, so the first step always ends.
func (r *rig) briefly() context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), 5*time.Millisecond)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) snapshot() error {
	_, err := r.service.CreateSnapshot(r.briefly(), &csi.CreateSnapshotRequest{Name: "cut", SourceVolumeId: "a"})
	return err
}

func (r *rig) group() error {
	_, err := Groups{Service: r.service}.CreateVolumeGroupSnapshot(r.briefly(), &csi.CreateVolumeGroupSnapshotRequest{Name: "cut", SourceVolumeIds: []string{"a", "b"}})
	return err
}

func (r *rig) clone() error {
	_, err := r.service.CreateVolume(r.briefly(), &csi.CreateVolumeRequest{
		Name: "cut", VolumeCapabilities: []*csi.VolumeCapability{csitest.Block()},
		VolumeContentSource: &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: "a"}}},
	})
	return err
}

// waits checks that a call's sidecar would take it as still under way.
func (r *rig) waits(err error) {
	r.Helper()
	require.Error(r, err)
	require.False(r, isRefusal(err), err)
}

// eachCut runs a test with each call that cuts volume "a".
func eachCut(t *testing.T, test func(r *rig, call func() error)) {
	for name, call := range map[string]func(*rig) error{"snapshot": (*rig).snapshot, "group": (*rig).group, "clone": (*rig).clone} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			test(r, func() error { return call(r) })
		})
	}
}
