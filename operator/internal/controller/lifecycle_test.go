package controller

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/peertls"
	"orlop.io/orlop/operator/internal/assess"
)

func (s *suite) testPeerTLS(t *testing.T) {
	ctx, security := t.Context(), &s.cluster.Status.Security
	require.NoError(t, s.Change(ctx, s.cluster, func() { s.cluster.Spec.Security.PeerTLS = true }))
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "AwaitsCertificate")
	require.False(t, security.PeerTLS)
	for _, node := range s.cluster.Status.Nodes {
		s.report(t, node.Name, v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) { status.Secrets = security.Secrets })
	}
	s.Await(t, s.cluster, func(c *assert.CollectT) { assert.True(c, security.PeerTLS) })

	secret, first := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: peertls.SecretName}}, *security
	replace := func(edit func()) {
		require.NoError(t, s.Change(ctx, secret, edit))
		require.NoError(t, s.Change(ctx, s.cluster, func() { s.cluster.Annotations = map[string]string{"starts-a-pass": secret.ResourceVersion} }))
	}
	replace(func() { secret.Data, _ = peertls.Issue(secret.Data, time.Now().AddDate(0, 0, -61)) })
	s.Await(t, s.cluster, func(c *assert.CollectT) { assert.NotEqual(c, first.Secrets, security.Secrets) })
	require.WithinDuration(t, time.Now().AddDate(0, 0, 90), security.CertificateExpires.Time, 2*time.Hour, "it was renewed")

	// Without the authority's key it is someone else's, and is not replaced.
	replace(func() {
		secret.Data = map[string][]byte{"tls.crt": secret.Data["tls.crt"], "tls.key": secret.Data["tls.key"]}
	})
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "CertificateUnusable", "no authority in the field ca.crt")
	require.True(t, security.PeerTLS)

	require.NoError(t, s.Change(ctx, s.cluster, func() { s.cluster.Spec.Security.PeerTLS = false }))
	s.awaitCluster(t, v1alpha1.ConditionConfigured, "Configured")
	require.False(t, security.PeerTLS)
}

func (s *suite) testDeletion(t *testing.T) {
	ctx, volume, pods := t.Context(), apitest.Volume("last", 9000, 3), daemonSet()
	volume.Spec.Claim = v1alpha1.ClaimReference{Namespace: "shop", Name: "orders"}
	require.NoError(t, s.DeleteAllOf(ctx, &v1alpha1.Volume{}))
	require.NoError(t, s.DeleteAllOf(ctx, &v1alpha1.Snapshot{}))
	s.Await(t, s.cluster, func(c *assert.CollectT) { assert.Empty(c, s.cluster.Finalizers) })
	s.Await(t, pods, func(c *assert.CollectT) { assert.True(c, metav1.IsControlledBy(pods, s.cluster)) })

	require.NoError(t, s.Create(ctx, volume))
	s.Await(t, pods, func(c *assert.CollectT) { assert.Empty(c, pods.OwnerReferences) })
	require.NoError(t, s.Delete(ctx, s.cluster))
	s.awaitWarning(t, "DeletionWaits", "It has 1, such as the claim shop/orders")
	s.awaitCluster(t, v1alpha1.ConditionReady, "Serving")

	stale := staleClusters{s.Client, *s.cluster.DeepCopy()}
	require.NoError(t, s.Delete(ctx, volume))
	apitest.Eventually(t, func(c *assert.CollectT) {
		assert.True(c, apierrors.IsNotFound(s.Get(ctx, client.ObjectKeyFromObject(s.cluster), &v1alpha1.StorageCluster{})))
	})
	s.requireAbsent(t, client.ObjectKeyFromObject(pods), pods)

	late := clusterReconciler{Client: stale, live: s.Client, events: &events.FakeRecorder{}, install: testInstall, resyncs: map[string]assess.Resyncs{}}
	_, err := late.Reconcile(ctx, reconcile.Request{})
	require.NoError(t, err)
	s.requireAbsent(t, client.ObjectKeyFromObject(pods), pods)
}

// staleClusters is a cache that has not yet heard that the cluster is gone.
type staleClusters struct {
	client.Client
	cluster v1alpha1.StorageCluster
}

func (c staleClusters) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if clusters, ok := list.(*v1alpha1.StorageClusterList); ok {
		clusters.Items = []v1alpha1.StorageCluster{c.cluster}
		return nil
	}
	return c.Client.List(ctx, list, options...)
}
