package controller

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

func (s *suite) createText(t *testing.T, text string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(text), object))
	apitest.Eventually(t, func(c *assert.CollectT) { require.NoError(c, s.Create(t.Context(), object)) })
	return object
}

func (s *suite) testClasses(t *testing.T) {
	s.createText(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: storageprofiles.cdi.kubevirt.io},
spec: {group: cdi.kubevirt.io, scope: Cluster, names: {kind: StorageProfile, plural: storageprofiles},
versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	edited := s.createText(t, `{apiVersion: cdi.kubevirt.io/v1beta1, kind: StorageProfile, metadata: {name: local}, spec: {cloneStrategy: copy}}`)
	blank := s.createText(t, `{apiVersion: cdi.kubevirt.io/v1beta1, kind: StorageProfile, metadata: {name: thick}, spec: {}}`)
	for _, node := range []string{"a", "b", "c"} {
		s.report(t, node, v1alpha1.ReasonServing, func(status *v1alpha1.StorageNodeStatus) {
			status.Pool = &v1alpha1.PoolReport{AvailableBytes: 17 << 30, StoredBytes: 83 << 30}
		})
	}
	s.awaitWarning(t, "PoolFilling", "over 75%")
	classes := []*storagev1.StorageClass{
		{ObjectMeta: named("local"), Provisioner: v1alpha1.CSIDriverName, Parameters: map[string]string{"replicationFactor": "1"}},
		{ObjectMeta: named("thick"), Provisioner: v1alpha1.CSIDriverName, Parameters: map[string]string{"reserve": "true"}},
		{ObjectMeta: named("foreign"), Provisioner: "example.com/other"},
	}
	published := func(want ...string) {
		apitest.Eventually(t, func(c *assert.CollectT) {
			var list storagev1.CSIStorageCapacityList
			require.NoError(c, s.List(t.Context(), &list))
			var got []string
			for _, one := range list.Items {
				got = append(got, one.StorageClassName+" "+one.NodeTopology.MatchLabels[v1alpha1.TopologyKey]+" "+one.Capacity.String()+" "+one.MaximumVolumeSize.String())
			}
			require.ElementsMatch(c, want, got)
		})
	}
	for _, class := range classes {
		require.NoError(t, s.Create(t.Context(), class))
	}
	published("orlop  16Gi 1Pi", "thick  16Gi 16Gi", "local a 16Gi 1Pi", "local b 16Gi 1Pi", "local c 16Gi 1Pi")

	s.Await(t, blank, func(c *assert.CollectT) {
		sets, _, _ := unstructured.NestedSlice(blank.Object, "spec", "claimPropertySets")
		require.NotEmpty(c, sets)
		require.Equal(c, map[string]any{"accessModes": []any{"ReadWriteMany"}, "volumeMode": "Block"}, sets[0])
	})
	require.Equal(t, "csi-clone", blank.Object["spec"].(map[string]any)["cloneStrategy"])
	require.Equal(t, "copy", profileSpec(classes[0])["cloneStrategy"])
	require.NoError(t, s.Get(t.Context(), client.ObjectKeyFromObject(edited), edited))
	require.Equal(t, map[string]any{"cloneStrategy": "copy"}, edited.Object["spec"])
	for _, class := range classes {
		require.NoError(t, s.Delete(t.Context(), class))
	}
	published("orlop  16Gi 1Pi")
}
