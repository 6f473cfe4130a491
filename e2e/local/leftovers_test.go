package local_test

import (
	"fmt"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"orlop.io/orlop/api/v1alpha1"
)

// Each has the API server fail a group's second member: the policy for good, and the webhook as in an outage. The
// webhook's Service does not exist, so nothing is called.
const (
	refusingPolicy = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: second},
  spec: {matchConstraints: {resourceRules: [` + newSnapshots + `]}, validations: [{expression: "!` + isSecond + `", message: not this one}]}}`
	policyBinding = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: second},
  spec: {policyName: second, validationActions: [Deny]}}`
	absentWebhook = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: second},
  webhooks: [{name: second.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: default, name: absent}},
    rules: [` + newSnapshots + `], matchConditions: [{name: second, expression: "` + isSecond + `"}]}]}`

	newSnapshots = `{apiGroups: [orlop.io], apiVersions: ["*"], operations: [CREATE], resources: [snapshots]}`
	isSecond     = `object.metadata.name.endsWith('-1')`
)

// failSecondMembers returns once that is in force, and so does lift once it no longer is.
func (c *cluster) failSecondMembers(t *testing.T, manifests ...string) (lift func()) {
	await := func(fails bool) {
		eventually(t, func() error {
			err := c.api(t).Create(t.Context(), &v1alpha1.Snapshot{ObjectMeta: metav1.ObjectMeta{Name: "trial-1"}, Spec: v1alpha1.SnapshotSpec{
				Cluster: "main", ID: v1alpha1.NewID(999), Origin: v1alpha1.Origin{Kind: v1alpha1.KindVolume, VolumeID: v1alpha1.NewID(998)},
				SizeBytes: mib, ReplicationFactor: 1, SectorSize: 512,
			}}, client.DryRunAll)
			return unless((err != nil) == fails, "a trial gives %v", err)
		})
	}
	await(false)
	var last *unstructured.Unstructured
	for _, manifest := range manifests {
		last = &unstructured.Unstructured{}
		must(t, yaml.Unmarshal([]byte(manifest), last))
		must(t, c.api(t).Create(t.Context(), last))
	}
	await(true)
	return func() {
		must(t, c.api(t).Delete(t.Context(), last))
		await(false)
	}
}

func TestARefusedGroupSnapshotLeavesNothing(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "1"}, smallDrives...)...)
	groups := csi.NewGroupControllerClient(c.csi(t))
	take := func(name string, want codes.Code, sources ...string) *csi.VolumeGroupSnapshot {
		t.Helper()
		answer, err := groups.CreateVolumeGroupSnapshot(t.Context(), &csi.CreateVolumeGroupSnapshotRequest{Name: name, SourceVolumeIds: sources})
		wantEqual(t, fmt.Sprint("the code of ", err), status.Code(err), want)
		return answer.GetGroupSnapshot()
	}
	awaitSnapshots := func(count int) {
		t.Helper()
		eventually(t, func() error {
			var list v1alpha1.SnapshotList
			must(t, c.api(t).List(t.Context(), &list))
			return unless(len(list.Items) == count, "there are %d Snapshots, not %d", len(list.Items), count)
		})
	}
	for _, name := range []string{"a", "b", "c"} {
		c.volume(t, name, "8Mi")
	}

	// The first try is cut short, and a volume has gone by the second.
	lift := c.failSecondMembers(t, absentWebhook)
	take("interrupted", codes.Unavailable, "a", "c")
	awaitSnapshots(1)
	lift()
	c.do(t, "delete", "c")
	take("interrupted", codes.NotFound, "a", "c")
	awaitSnapshots(0)

	lift = c.failSecondMembers(t, refusingPolicy, policyBinding)
	take("forbidden", codes.FailedPrecondition, "a", "b")
	awaitSnapshots(0)
	lift()

	// The name is free again, and a refusal leaves alone a group that was handed out.
	group := take("forbidden", codes.OK, "a", "b")
	take("forbidden", codes.AlreadyExists, "a")
	kept, err := groups.GetVolumeGroupSnapshot(t.Context(), &csi.GetVolumeGroupSnapshotRequest{GroupSnapshotId: group.GetGroupSnapshotId()})
	must(t, err)
	wantEqual(t, "the group is ready", kept.GetGroupSnapshot().GetReadyToUse(), true)
	_, err = groups.DeleteVolumeGroupSnapshot(t.Context(), &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: group.GetGroupSnapshotId()})
	must(t, err)

	c.do(t, "delete", "a")
	c.do(t, "delete", "b")
	storage := c.storageCluster(t)
	must(t, c.api(t).Delete(t.Context(), storage))
	eventually(t, func() error {
		err := c.api(t).Get(t.Context(), client.ObjectKeyFromObject(storage), storage)
		must(t, client.IgnoreNotFound(err))
		return unless(err != nil, "the cluster is held by %v", storage.Finalizers)
	})
}
