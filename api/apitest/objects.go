package apitest

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// Eventually repeats a check until it passes. The deadline allows for a busy machine.
func Eventually(t *testing.T, check func(c *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, 30*time.Second, 10*time.Millisecond)
}

// Await reads an object again and again until the check passes.
func (s *Server) Await(t *testing.T, object client.Object, check func(c *assert.CollectT)) {
	t.Helper()
	Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, s.Get(t.Context(), client.ObjectKeyFromObject(object), object))
		check(c)
	})
}

// Change reads an object, edits it and writes it back.
func (s *Server) Change(ctx context.Context, object client.Object, edit func()) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := s.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		edit()
		return s.Update(ctx, object)
	})
}

// HasCondition checks a condition's reason, and that its message holds each of the phrases.
func HasCondition(t require.TestingT, conditions []metav1.Condition, kind, reason string, phrases ...string) {
	condition := meta.FindStatusCondition(conditions, kind)
	require.NotNil(t, condition, "no %s condition", kind)
	require.Equal(t, reason, condition.Reason, condition.Message)
	for _, phrase := range phrases {
		require.Contains(t, condition.Message, phrase)
	}
}

// Volume is a valid volume of the cluster "main".
func Volume(name string, id uint64, replicationFactor int32) *v1alpha1.Volume {
	return &v1alpha1.Volume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1alpha1.VolumeSpec{
			Cluster: "main", ID: v1alpha1.NewID(id), UUID: uuid.NewString(), SizeBytes: 1 << 30, ReplicationFactor: replicationFactor,
		},
	}
}

// Attach adds an attachment as the CSI controller does.
func Attach(volume *v1alpha1.Volume, host string, anyPath bool, gateways ...string) {
	volume.Spec.AttachEpoch++
	volume.Spec.Attachments = append(volume.Spec.Attachments, v1alpha1.Attachment{
		Epoch: volume.Spec.AttachEpoch, Host: host, HostNQN: "nqn.2026-12.io.orlop:host:" + host,
		NQN: "nqn.2026-12.io.orlop:" + volume.Name + ":" + host, Gateways: gateways, AnyPath: anyPath,
	})
}

// CountWrites counts the requests other than reads that are made with this configuration.
func CountWrites(config *rest.Config) *atomic.Int64 {
	count := new(atomic.Int64)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return writeCounter{next, count} })
	return count
}

type writeCounter struct {
	next  http.RoundTripper
	count *atomic.Int64
}

func (w writeCounter) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		w.count.Add(1)
	}
	return w.next.RoundTrip(request)
}
