package controller

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

func TestPodsOfAFilesystemThatHasShutDownRestartWhenThereIsRoom(t *testing.T) {
	s := &suite{Server: apitest.Start(t), cluster: &v1alpha1.StorageCluster{ObjectMeta: named("main")}}
	config := s.As(t, "operator")
	operator, err := client.New(config, client.Options{Scheme: s.Scheme()})
	require.NoError(t, err)
	// The operator's own cache would read by list and watch.
	cached, err := client.New(config, client.Options{Scheme: s.Scheme(), Cache: &client.CacheOptions{Reader: s.Client}})
	require.NoError(t, err)
	recorder := events.NewFakeRecorder(10)
	r := &shutdownReconciler{Client: cached, live: operator, events: recorder}
	require.NoError(t, s.Create(t.Context(), s.cluster))
	require.NoError(t, s.Create(t.Context(), &corev1.Node{ObjectMeta: named("a")}))

	pod := func(name string) *corev1.Pod {
		pod := &corev1.Pod{}
		require.NoError(t, s.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: name}, pod))
		return pod
	}
	owner := []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "db", UID: "1", Controller: new(true)}}
	s.workload(t, "db", "a", v1alpha1.CSIDriverName, owner)
	s.workload(t, "stranger", "a", v1alpha1.CSIDriverName, owner)
	for name, owners := range map[string][]metav1.OwnerReference{"bare": nil, "next": owner} {
		require.NoError(t, s.Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, OwnerReferences: owners}, Spec: pod("db").Spec,
		}))
	}
	volume := apitest.Volume("handle-db", 1000, 3)
	apitest.Attach(volume, "a", false, "a")
	holders := []string{string(pod("db").UID), string(pod("bare").UID), string(pod("stranger").UID)}
	volume.Annotations = map[string]string{v1alpha1.ShutDownAnnotation: v1alpha1.ShutDownValue("a", holders)}
	require.NoError(t, s.Create(t.Context(), volume))

	pass := func(full bool) (said string, deleted []string) {
		v1alpha1.SetCondition(&s.cluster.Status.Conditions, 0, v1alpha1.ConditionPoolFull, full, "Test", "")
		require.NoError(t, s.Status().Update(t.Context(), s.cluster))
		result, err := r.Reconcile(t.Context(), reconcile.Request{NamespacedName: client.ObjectKeyFromObject(volume)})
		require.NoError(t, err)
		require.Positive(t, result.RequeueAfter)
		for len(recorder.Events) > 0 {
			said += <-recorder.Events + "\n"
		}
		for _, name := range []string{"db", "bare", "next", "stranger"} {
			if pod(name).DeletionTimestamp != nil {
				deleted = append(deleted, name)
			}
		}
		return said, deleted
	}
	said, deleted := pass(true)
	require.Empty(t, deleted)
	require.Equal(t, 2, strings.Count(said, `Warning FilesystemShutDown The filesystem of claim "db" on node "a" has shut down`))
	require.Contains(t, said, `Pod "db" is restarted once the pool has room`)
	require.Contains(t, said, `No controller would make pod "bare" again`)

	said, deleted = pass(false)
	require.Equal(t, []string{"db"}, deleted)
	require.Contains(t, said, `pod "db" was deleted`)
}
