package main

import (
	"context"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

func (r rig) testLeftovers(t *testing.T) {
	t.Run("no engine takes it", r.testNoEngineTakesIt)
	t.Run("a claim's class is replaced", r.testReplacedClass)
	t.Run("a snapshot's class is replaced", r.testReplacedSnapshotClass)
}

func (r rig) isOrderedDeleted(t *testing.T, object v1alpha1.Stored) bool {
	require.NoError(t, r.Get(t.Context(), client.ObjectKeyFromObject(object), object))
	return object.AsVolume().Spec.DeleteData
}

func (r rig) testNoEngineTakesIt(t *testing.T) {
	r.makeVolume(t, "crowded")
	for _, test := range []struct {
		reason string
		object v1alpha1.Stored
		call   func(context.Context) error
	}{
		{v1alpha1.ReasonNoShardMap, &v1alpha1.Volume{ObjectMeta: metav1.ObjectMeta{Name: "mapless"}}, r.create(createRequest("mapless", 1<<30, nil))},
		{v1alpha1.ReasonRefused, &v1alpha1.Snapshot{ObjectMeta: metav1.ObjectMeta{Name: "one-too-many"}}, r.snapshot("crowded", "one-too-many")},
	} {
		notReadySince := func(since time.Time) {
			r.Await(t, test.object, func(*assert.CollectT) {})
			test.object.SetStatus(v1alpha1.VolumeStatus{Conditions: []metav1.Condition{
				{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: test.reason, Message: "The cause.", LastTransitionTime: metav1.NewTime(since)},
			}})
			require.NoError(t, r.Status().Update(t.Context(), test.object))
		}
		ended := make(chan error, 1)
		go func() { ended <- test.call(t.Context()) }()
		notReadySince(time.Now())
		require.Never(t, func() bool { return len(ended) > 0 }, 500*time.Millisecond, 10*time.Millisecond)
		notReadySince(time.Now().Add(-time.Minute))
		csitest.Refused(t, <-ended, codes.FailedPrecondition, "The cause.")
		require.True(t, r.isOrderedDeleted(t, test.object))
		require.NoError(t, r.Delete(t.Context(), test.object))
	}
}

// The provisioner has missed the answer to its first call, and the second is refused.
func (r rig) testReplacedClass(t *testing.T) {
	for name, test := range map[string]struct {
		compression string
		code        codes.Code
		// What shows that the volume was handed out after all.
		use func(*v1alpha1.Volume) error
	}{
		"pvc-differs": {"dense", codes.AlreadyExists, nil},
		"pvc-invalid": {"tight", codes.InvalidArgument, nil},
		"pvc-was-attached": {"dense", codes.AlreadyExists, func(volume *v1alpha1.Volume) error {
			return r.Change(t.Context(), volume, func() { volume.Spec.AttachEpoch = 1 })
		}},
		"pvc-bound": {"dense", codes.AlreadyExists, func(volume *v1alpha1.Volume) error {
			return r.Create(t.Context(), &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: volume.Name}, Spec: corev1.PersistentVolumeSpec{
				Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: v1alpha1.CSIDriverName, VolumeHandle: volume.Name}},
			}})
		}},
	} {
		parameters := map[string]string{"csi.storage.k8s.io/pv/name": name}
		r.during(t, name, 1, r.create(createRequest(name, 1<<30, parameters)))
		volume := r.volume(t, name)
		csitest.Refused(t, r.create(createRequest(name, 2<<30, nil))(t.Context()), codes.AlreadyExists, "exists with size")
		require.False(t, r.isOrderedDeleted(t, volume), "another caller may have been given it")
		if test.use != nil {
			require.NoError(t, test.use(volume))
		}
		parameters["compression"] = test.compression
		csitest.Refused(t, r.create(createRequest(name, 1<<30, parameters))(t.Context()), test.code, "compression")
		require.Equal(t, test.use == nil, r.isOrderedDeleted(t, volume), name)
	}
}

func (r rig) testReplacedSnapshotClass(t *testing.T) {
	r.makeVolume(t, "steady")
	ended := make(chan error, 1)
	go func() { ended <- r.snapshot("steady", "unheard")(t.Context()) }()
	snapshot := r.reportSnapshot(t, "unheard", 0, "Stored")
	require.NoError(t, <-ended)

	request := &csi.CreateSnapshotRequest{Name: "unheard", SourceVolumeId: "steady", Parameters: map[string]string{"speed": "high"}}
	_, err := r.CreateSnapshot(t.Context(), request)
	require.NoError(t, err)
	csitest.Refused(t, r.snapshot("crowded", "unheard")(t.Context()), codes.AlreadyExists, "Use another name")
	require.False(t, r.isOrderedDeleted(t, snapshot))

	request.Name = "never-made"
	_, err = r.CreateSnapshot(t.Context(), request)
	csitest.Refused(t, err, codes.InvalidArgument, `"speed" is unknown`)
}
