package main

import (
	"context"
	"flag"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

// TestInstalled runs the controller command with the chart's roles. The tests play the operator.
func TestInstalled(t *testing.T) {
	cluster := csitest.Install(t)
	t.Run("pods", func(t *testing.T) { testChartPods(t, cluster) })
	t.Run("roles", func(t *testing.T) { testChartRoles(t, cluster) })
	t.Run("agent's policy", func(t *testing.T) { testAgentPolicy(t, cluster) })
	t.Run("controller", func(t *testing.T) {
		r := startController(t, cluster)
		t.Run("before the cluster forms", r.testFormation)
		t.Run("create", r.testCreate)
		t.Run("refusals", r.testRefusals)
		t.Run("publish", r.testPublish)
		t.Run("test host", r.testTestHost)
		t.Run("a node's protection", r.testHostReport)
		t.Run("readers", r.testReaders)
		t.Run("delete", r.testDelete)
		t.Run("shared", r.testShared)
		t.Run("snapshots", r.testSnapshots)
		t.Run("leftovers", r.testLeftovers)
		t.Run("attacher", r.testAttacher)
		t.Run("attacher errors", r.testAttacherErrors)
	})
	t.Run("other projects' objects", func(t *testing.T) { testChartIntegrations(t, cluster) })
	t.Run("rollback past a drive format", func(t *testing.T) { testDriveFormatPolicy(t, cluster) })
	t.Run("upgrade and removal", func(t *testing.T) { testChartUpgradeAndRemoval(t, cluster) })
}

type rig struct {
	*csitest.Cluster
	csi.ControllerClient
}

func startController(t *testing.T, cluster *csitest.Cluster) rig {
	log.SetLogger(logr.Discard())
	_, kubeconfig := cluster.LogIn(t, "orlop-csi-controller")
	t.Setenv("KUBECONFIG", kubeconfig)
	t.Chdir(t.TempDir())
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	run := controllerCommand(flags)
	require.NoError(t, flags.Parse([]string{"--socket=csi.sock", "--test-host=test-host", "--namespace=" + csitest.Namespace, "--leader-election-namespace=" + csitest.Namespace}))
	ended := make(chan error)
	go func() { ended <- run(t.Context()) }()
	t.Cleanup(func() { require.NoError(t, <-ended) })

	connection, err := grpc.NewClient("unix:csi.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, connection.Close()) })
	apitest.Eventually(t, func(c *assert.CollectT) {
		info, err := csi.NewIdentityClient(connection).GetPluginInfo(t.Context(), &csi.GetPluginInfoRequest{})
		require.NoError(c, err)
		require.Equal(c, "csi.orlop.io", info.GetName())
	})
	for _, name := range []string{"b", "compute"} {
		require.NoError(t, cluster.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	require.NoError(t, cluster.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: csitest.Namespace, Name: "orlop-query"}, Data: map[string][]byte{"tickets": []byte("secret")},
	}))
	return rig{cluster, csi.NewControllerClient(connection)}
}

// briefly is the context of a call that is expected to wait in vain.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// waits checks that a call goes on waiting for something, and says so before its deadline. A stall
// of the machine can make one try miss that.
func waits(t *testing.T, awaited string, call func(context.Context) error) {
	t.Helper()
	apitest.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, call(briefly(t)), "code = Unavailable desc = Volume "+awaited)
	})
}

func (r rig) volume(t *testing.T, name string) *v1alpha1.Volume {
	volume := &v1alpha1.Volume{}
	require.NoError(t, r.Get(t.Context(), client.ObjectKey{Name: name}, volume))
	return volume
}

// report waits for a generation of a volume, and then says that every engine has followed it.
func (r rig) report(t *testing.T, name string, generation int64) {
	t.Helper()
	volume := &v1alpha1.Volume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	r.Await(t, volume, func(c *assert.CollectT) { assert.Equal(c, generation, volume.Generation) })
	volume.Status = v1alpha1.VolumeStatus{ObservedGeneration: generation, FencedGeneration: generation}
	meta.SetStatusCondition(&volume.Status.Conditions, metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: "Stored"})
	for _, attachment := range volume.Spec.Attachments {
		state := v1alpha1.AttachmentStatus{Epoch: attachment.Epoch, Host: attachment.Host, Ready: true}
		for _, gateway := range attachment.Gateways {
			state.Paths = append(state.Paths, v1alpha1.Path{Node: gateway, Address: "127.0.0.1", Port: 4460, Exported: true})
		}
		volume.Status.Attachments = append(volume.Status.Attachments, state)
	}
	require.NoError(t, r.Status().Update(t.Context(), volume))
}

// during runs a call that must succeed once the engines have followed a generation.
func (r rig) during(t *testing.T, name string, generation int64, call func(context.Context) error) {
	t.Helper()
	ended := make(chan error, 1)
	go func() { ended <- call(t.Context()) }()
	r.report(t, name, generation)
	require.NoError(t, <-ended)
}

func createRequest(name string, size int64, parameters map[string]string) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{
		Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: size}, Parameters: parameters,
		VolumeCapabilities: []*csi.VolumeCapability{csitest.Mount("")},
	}
}

func (r rig) create(request *csi.CreateVolumeRequest) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := r.CreateVolume(ctx, request)
		return err
	}
}

func (r rig) makeVolume(t *testing.T, name string) {
	r.during(t, name, 1, r.create(createRequest(name, 1<<30, nil)))
}

func (r rig) publish(volume, node string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := r.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: volume, NodeId: node, VolumeCapability: csitest.Mount("")})
		return err
	}
}

func (r rig) unpublish(volume, node string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := r.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: volume, NodeId: node})
		return err
	}
}

func (r rig) remove(volume string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := r.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: volume})
		return err
	}
}
