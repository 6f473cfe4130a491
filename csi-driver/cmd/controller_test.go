package main

import (
	"context"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/content"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

func (r rig) testFormation(t *testing.T) {
	create := r.create(createRequest("early", 1<<30, nil))
	csitest.Refused(t, create(t.Context()), codes.FailedPrecondition, "there is no StorageCluster")

	cluster := &v1alpha1.StorageCluster{ObjectMeta: metav1.ObjectMeta{Name: "main"}, Spec: v1alpha1.StorageClusterSpec{ReplicationFactor: 2}}
	require.NoError(t, r.Create(t.Context(), cluster))
	require.NoError(t, r.Create(t.Context(), &v1alpha1.StorageCluster{ObjectMeta: metav1.ObjectMeta{Name: "aside"}}))
	cluster.Status.ID = "first"
	cluster.Status.Conditions = []metav1.Condition{{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: "TooFewNodes", Message: "needs 2 nodes", LastTransitionTime: metav1.Now(),
	}}
	require.NoError(t, r.Status().Update(t.Context(), cluster))
	csitest.Refused(t, create(t.Context()), codes.FailedPrecondition, `StorageCluster "main" has not formed yet: needs 2 nodes`)

	cluster.Status.ShardMap = "main-rf2"
	cluster.Status.Nodes = []v1alpha1.ClusterNode{{Name: "a", Up: true}, {Name: "b", Up: true}, {Name: "c"}, {Name: "d", Up: true}}
	require.NoError(t, r.Status().Update(t.Context(), cluster))
}

func (r rig) testCreate(t *testing.T) {
	parameters := map[string]string{"compression": "dense", "csi.storage.k8s.io/pvc/name": "data", "csi.storage.k8s.io/pvc/namespace": "shop"}
	request := createRequest("big", 64<<40, parameters)
	waits(t, `"big": still waiting for a storage node to store it. The operator has not reported`, r.create(request))
	first := r.volume(t, "big")
	r.during(t, "big", 1, r.create(request))

	response, err := r.CreateVolume(t.Context(), request)
	require.NoError(t, err)
	require.Equal(t, "big", response.GetVolume().GetVolumeId())
	require.EqualValues(t, 64<<40, response.GetVolume().GetCapacityBytes())
	volume := r.volume(t, "big")
	require.Equal(t, content.Blank, content.Of(volume))
	require.Equal(t, v1alpha1.VolumeSpec{
		Cluster: "main", ID: first.Spec.ID, UUID: first.Spec.UUID, SizeBytes: 64 << 40, ReplicationFactor: 2,
		Compression: "dense", Dedupe: new(true), SectorSize: 512, Claim: v1alpha1.ClaimReference{Namespace: "shop", Name: "data"},
	}, volume.Spec)

	for _, other := range []*csi.CreateVolumeRequest{createRequest("big", 65<<40, parameters), createRequest("big", 64<<40, nil)} {
		csitest.Refused(t, r.create(other)(t.Context()), codes.AlreadyExists, "size 64Ti, compression dense")
	}

	for fsType, confirmed := range map[string]bool{"xfs": true, "btrfs": false} {
		answer, err := r.ValidateVolumeCapabilities(t.Context(), &csi.ValidateVolumeCapabilitiesRequest{
			VolumeId: "big", VolumeCapabilities: []*csi.VolumeCapability{csitest.Mount(fsType)},
		})
		require.NoError(t, err)
		require.Equal(t, confirmed, answer.GetConfirmed() != nil)
	}
}

func (r rig) testRefusals(t *testing.T) {
	for phrase, edit := range map[string]func(*csi.CreateVolumeRequest){
		`Did you mean "compression"?`:     func(c *csi.CreateVolumeRequest) { c.Parameters = map[string]string{"compressoin": "fast"} },
		"ext4 or xfs":                     func(c *csi.CreateVolumeRequest) { c.VolumeCapabilities[0] = csitest.Mount("ntfs") },
		"neither a snapshot nor a volume": func(c *csi.CreateVolumeRequest) { c.VolumeContentSource = &csi.VolumeContentSource{} },
		"VolumeAttributesClass":           func(c *csi.CreateVolumeRequest) { c.MutableParameters = map[string]string{"a": "b"} },
		"no name":                         func(c *csi.CreateVolumeRequest) { c.Name = "" },
		"no volume capabilities":          func(c *csi.CreateVolumeRequest) { c.VolumeCapabilities = nil },
		"Use ReadWriteOnce": func(c *csi.CreateVolumeRequest) {
			c.VolumeCapabilities[0].AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
		},
	} {
		request := createRequest("refused", 1<<30, nil)
		edit(request)
		csitest.Refused(t, r.create(request)(t.Context()), codes.InvalidArgument, phrase)
	}
	require.True(t, apierrors.IsNotFound(r.Get(t.Context(), client.ObjectKey{Name: "refused"}, &v1alpha1.Volume{})))

	for _, missing := range []string{"missing", "../Not a name"} {
		csitest.Refused(t, r.publish(missing, "b")(t.Context()), codes.NotFound, missing)
		csitest.Refused(t, r.publish("big", missing)(t.Context()), codes.NotFound, missing)
		require.NoError(t, r.unpublish(missing, "b")(t.Context()))
		require.NoError(t, r.remove(missing)(t.Context()))
	}

	volume := r.volume(t, "big")
	volume.Status.ClusterID = "earlier"
	require.NoError(t, r.Status().Update(t.Context(), volume))
	csitest.Refused(t, r.publish("big", "b")(t.Context()), codes.FailedPrecondition, "(id earlier)")

	r.makeVolume(t, "restored")
	volume = r.volume(t, "restored")
	v1alpha1.SetCondition(&volume.Status.Conditions, volume.Generation, v1alpha1.ConditionReady, false, v1alpha1.ReasonOlderThanData, "Adopt it.")
	require.NoError(t, r.Status().Update(t.Context(), volume))
	csitest.Refused(t, r.publish("restored", "b")(t.Context()), codes.FailedPrecondition, "Adopt it.")
	require.Equal(t, volume.Spec, r.volume(t, "restored").Spec)
}

func (r rig) testPublish(t *testing.T) {
	r.makeVolume(t, "moving")
	waits(t, `"moving": still waiting for one of the storage nodes ["b"`, r.publish("moving", "b"))
	r.during(t, "moving", 2, r.publish("moving", "b"))
	volume := r.volume(t, "moving")
	first := volume.Spec.Attachments[0]
	require.Equal(t, "b", first.Gateways[0])
	require.ElementsMatch(t, []string{"a", "b", "d"}, first.Gateways)
	require.False(t, first.AnyPath)
	require.True(t, first.Authenticate)
	require.Equal(t, content.Blank, content.Of(volume))

	csitest.Refused(t, r.publish("moving", "compute")(t.Context()), codes.FailedPrecondition, `attached to node "b"`)
	csitest.Refused(t, r.remove("moving")(t.Context()), codes.FailedPrecondition, `attached to node "b"`)
	require.NoError(t, r.unpublish("moving", "compute")(t.Context()))
	require.Equal(t, volume.Spec, r.volume(t, "moving").Spec)

	const fence = `"moving": still waiting for the storage nodes to fence`
	waits(t, fence+" the host that was detached. The operator has not reported", r.unpublish("moving", "b"))
	volume = r.volume(t, "moving")
	volume.Status.ObservedGeneration = volume.Generation
	require.NoError(t, r.Status().Update(t.Context(), volume))
	waits(t, fence+" the host that was detached. `kubectl get storagenodes`", r.unpublish("moving", "b"))
	waits(t, fence, r.publish("moving", "compute"))
	require.Empty(t, r.volume(t, "moving").Spec.Attachments)
	r.during(t, "moving", 3, r.unpublish("moving", "b"))

	r.during(t, "moving", 4, r.publish("moving", "b"))
	second := r.volume(t, "moving").Spec.Attachments[0]
	require.Equal(t, first.HostNQN, second.HostNQN)
	require.NotEqual(t, first.NQN, second.NQN, "the fenced controllers must not find their subsystem again")
	r.during(t, "moving", 5, r.unpublish("moving", ""))
}

func (r rig) testReaders(t *testing.T) {
	use := csitest.Mount("ext4")
	use.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	publish := func(ctx context.Context, node string) error {
		_, err := r.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: "read", NodeId: node, VolumeCapability: use})
		return err
	}
	r.makeVolume(t, "read")
	r.during(t, "read", 2, func(ctx context.Context) error { return publish(ctx, "b") })
	csitest.Refused(t, publish(t.Context(), "compute"), codes.Unavailable, `is waiting for node "b" to replay`)
}

func (r rig) testTestHost(t *testing.T) {
	request := createRequest("raw", 1<<30, nil)
	request.VolumeCapabilities = []*csi.VolumeCapability{csitest.Block()}
	r.during(t, "raw", 1, r.create(request))
	require.True(t, r.volume(t, "raw").Spec.Claim.Block)
	var response *csi.ControllerPublishVolumeResponse
	r.during(t, "raw", 2, func(ctx context.Context) (err error) {
		response, err = r.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: "raw", NodeId: "test-host", VolumeCapability: csitest.Block()})
		return err
	})
	volume := r.volume(t, "raw")
	require.True(t, volume.Spec.Attachments[0].AnyPath)
	require.Equal(t, content.Used, content.Of(volume))
	require.Equal(t, []string{"a", "b", "c", "d"}, volume.Spec.Attachments[0].Gateways)
	require.Equal(t, "nqn.2026-12.io.orlop:host:test-host", volume.Spec.Attachments[0].HostNQN)
	require.Equal(t, map[string]string{"nqn": "nqn.2026-12.io.orlop:volume:raw:" + string(volume.Spec.ID) + ":1"}, response.GetPublishContext())
}

func (r rig) testDelete(t *testing.T) {
	r.makeVolume(t, "doomed")
	waits(t, `"doomed": still waiting for the storage nodes to free`, r.remove("doomed"))
	volume := r.volume(t, "doomed")
	require.True(t, volume.Spec.DeleteData)
	csitest.Refused(t, r.publish("doomed", "b")(t.Context()), codes.NotFound, "being deleted")
	waits(t, `"doomed": still waiting for an earlier one`, r.create(createRequest("doomed", 1<<30, nil)))

	require.NoError(t, r.Delete(t.Context(), volume))
	require.NoError(t, r.remove("doomed")(t.Context()))
	r.makeVolume(t, "doomed")
	require.NotEqual(t, volume.Spec.ID, r.volume(t, "doomed").Spec.ID)
}

func (r rig) testShared(t *testing.T) {
	shared := csitest.Block()
	shared.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	share := func(node string) func(context.Context) error {
		return func(ctx context.Context) error {
			_, err := r.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: "disk", NodeId: node, VolumeCapability: shared})
			return err
		}
	}
	r.makeVolume(t, "disk")
	r.during(t, "disk", 2, share("b"))
	csitest.Refused(t, r.publish("disk", "compute")(t.Context()), codes.FailedPrecondition, "one node at a time")
	r.during(t, "disk", 3, share("compute"))

	// That another host is attached proves no fence here.
	waits(t, `"disk": still waiting for the storage nodes to fence`, r.unpublish("disk", "b"))
	r.during(t, "disk", 4, r.unpublish("disk", "b"))
	r.during(t, "disk", 5, r.unpublish("disk", "compute"))
	r.during(t, "disk", 6, r.publish("disk", "b"))
	csitest.Refused(t, share("compute")(t.Context()), codes.FailedPrecondition, "one node at a time")
}
