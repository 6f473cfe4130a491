package main

import (
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/node"
	"orlop.io/orlop/internal/hostreport"
)

type probedKernel struct{ hasKeys, lacksDriver atomic.Bool }

func (k *probedKernel) CanAuthenticate() bool { return k.hasKeys.Load() }

func (k *probedKernel) Prepare(context.Context) error {
	if k.lacksDriver.Load() {
		return errors.New("no driver")
	}
	return nil
}

// testHostReport plays kubelet between a node plugin and the controller, each with the chart's rights.
func (r rig) testHostReport(t *testing.T) {
	name := metav1.ObjectMeta{Name: "stock"}
	registration := &storagev1.CSINode{ObjectMeta: name}
	registration.Annotations = map[string]string{"example.com/kubelets": "own"}
	require.NoError(t, errors.Join(r.Create(t.Context(), &corev1.Node{ObjectMeta: name}), r.Create(t.Context(), registration)))
	r.makeVolume(t, "stock")
	waits(t, `"stock": still waiting for the orlop-csi-node pod on node "stock" to register`, r.publish("stock", "stock"))

	kernel, plugin := &probedKernel{}, r.OnNode(t, "orlop-csi-node", "stock")
	reporter := &node.HostReporter{
		NodeServer: &node.Service{Name: "stock"}, Name: "stock", API: plugin, Kernel: kernel,
		Addresses: func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr("10.0.0.7")}, nil },
	}
	info, err := reporter.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	require.NoError(t, err)
	require.NoError(t, r.Change(t.Context(), registration, func() {
		registration.Spec.Drivers = []storagev1.CSINodeDriver{{Name: v1alpha1.CSIDriverName, NodeID: info.GetNodeId()}}
	}))

	// This member is down.
	old := &v1alpha1.StorageNode{ObjectMeta: metav1.ObjectMeta{Name: "c"}}
	require.NoError(t, r.Create(t.Context(), old))
	waits(t, `"stock": still waiting for the orlop-node-agent pod on node "c" to be upgraded`, r.publish("stock", "stock"))
	require.NoError(t, r.Delete(t.Context(), old))
	r.during(t, "stock", 2, r.publish("stock", "stock"))
	attachment := r.volume(t, "stock").Spec.Attachments[0]
	require.Equal(t, v1alpha1.ProtectionSecretNQN, attachment.Protection())
	require.Equal(t, []string{"10.0.0.7"}, attachment.HostAddresses)
	require.NotContains(t, attachment.HostNQN, "stock")
	r.during(t, "stock", 3, r.unpublish("stock", "stock"))

	awaitReport := func(authenticates bool) {
		r.Await(t, registration, func(c *assert.CollectT) {
			report, err := hostreport.Of(registration)
			require.NoError(c, err)
			require.Equal(c, authenticates, report.Authenticates)
		})
	}
	go reporter.Follow(t.Context(), 20*time.Millisecond)
	kernel.hasKeys.Store(true)
	awaitReport(true)
	r.during(t, "stock", 4, r.publish("stock", "stock"))
	require.Equal(t, v1alpha1.ProtectionKey, r.volume(t, "stock").Spec.Attachments[0].Protection())
	kernel.lacksDriver.Store(true)
	awaitReport(false)

	// As when the Node is deleted under a running kubelet.
	require.NoError(t, r.Delete(t.Context(), registration))
	_, err = reporter.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	require.NoError(t, err)
	registration = &storagev1.CSINode{ObjectMeta: name, Spec: registration.Spec}
	registration.Annotations = map[string]string{"example.com/kubelets": "own"}
	require.NoError(t, r.Create(t.Context(), registration))
	r.Await(t, registration, func(c *assert.CollectT) { require.Contains(c, registration.Annotations, hostreport.Annotation) })

	patch := func(as client.Client, text string) error {
		return as.Patch(t.Context(), &storagev1.CSINode{ObjectMeta: name}, client.RawPatch(types.MergePatchType, []byte(text)), client.DryRunAll)
	}
	// The API server takes a moment to load a policy.
	apitest.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, patch(r.OnNode(t, "orlop-csi-node", "b"), `{"metadata": {"annotations": {"orlop.io/host": "{}"}}}`), "only its own node's")
	})
	require.NoError(t, patch(plugin, `{"metadata": {"annotations": {"orlop.io/host": "{}"}}}`))
	for _, other := range []string{
		`{"spec": {"drivers": []}}`, `{"metadata": {"labels": {"a": "b"}}}`,
		`{"metadata": {"annotations": {"a": "b"}}}`, `{"metadata": {"annotations": {"example.com/kubelets": null}}}`,
	} {
		require.ErrorContains(t, patch(plugin, other), "only the annotation", other)
	}
}
