package v1alpha1_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
)

func TestValidation(t *testing.T) {
	server := apitest.Start(t)
	t.Run("samples", func(t *testing.T) { testSamples(t, server) })
	t.Run("cluster spec", func(t *testing.T) { testClusterSpec(t, server) })
	t.Run("formed cluster", func(t *testing.T) { testFormedCluster(t, server) })
	t.Run("volume", func(t *testing.T) { testVolume(t, server) })
	t.Run("shard map", func(t *testing.T) { testShardMap(t, server) })
}

// tryManifest submits a manifest as kubectl does, and stores nothing.
func tryManifest(t *testing.T, server *apitest.Server, manifest string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(manifest), object))
	return object, server.Create(t.Context(), object, client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict))
}

const clusterHead = "apiVersion: orlop.io/v1alpha1\nkind: StorageCluster\nmetadata: {name: main}\n"

func testSamples(t *testing.T, server *apitest.Server) {
	paths, err := filepath.Glob(apitest.ConfigPath("samples", "*.yaml"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		manifest, err := os.ReadFile(path)
		require.NoError(t, err)
		_, err = tryManifest(t, server, string(manifest))
		require.NoError(t, err, path)
	}

	for _, rest := range []string{"", "spec:"} {
		bare, err := tryManifest(t, server, clusterHead+rest)
		require.NoError(t, err)
		require.Equal(t, map[string]any{"replicationFactor": int64(3), "shards": int64(256), "memory": "1Gi", "cpu": "1"}, bare.Object["spec"])
	}
}

func testClusterSpec(t *testing.T, server *apitest.Server) {
	for spec, refusal := range map[string]string{
		`{memory: 256Mi, cpu: 400m}`:                                          "",
		`{memory: 1073741824, cpu: 2}`:                                        "",
		`{memory: 1.5Gi, cpu: "0.5"}`:                                         "",
		`{drives: {cache: [], capacity: [{rotational: false, maxSize: 2T}]}}`: "",
		`{drives: {capacity: [{file: {path: /a b/c.img, size: 16Ti}}]}}`:      "",
		`{nodeOverrides: [{name: a}]}`:                                        "",

		`{replicationFactor: 0}`: "greater than or equal to 1",
		`{replicationFactor: 4}`: "less than or equal to 3",
		`{replicas: 3}`:          `unknown field "spec.replicas"`,
		`{memory: 512m}`:         "memory must be from 256Mi",
		`{memory: 1GB}`:          "written like 512Mi",
		`{memory: "1e9.5"}`:      "written like 512Mi",
		`{cpu: 0}`:               "cpu must be from 100m",

		`{drives: {capacity: [{}]}}`:                                           "at least 1 properties",
		`{drives: {capacity: [{model: ""}]}}`:                                  "at least 1 chars",
		`{drives: {capacity: [{model: null}]}}`:                                "at least 1 properties",
		`{drives: {capacity: [{minSize: 900GB}]}}`:                             "with no B and no space",
		`{drives: {capacity: [{transport: NVMe}]}}`:                            `supported values: "nvme"`,
		`{drives: {capacity: [{path: /tmp/a.img}]}}`:                           "to use a file",
		`{drives: {cache: [{model: a}]}}`:                                      "select capacity drives too",
		`{drives: {capacity: [{file: {path: a.img, size: 1Gi}}]}}`:             "absolute path",
		`{drives: {capacity: [{file: {path: /a.img, size: 1Gi}}]}}`:            "in a folder",
		`{drives: {capacity: [{file: {path: /a/../b.img, size: 1Gi}}]}}`:       "absolute path",
		`{drives: {capacity: [{file: {path: /a/b.img, size: 10}}]}}`:           "from 256Mi to 16Ti",
		`{drives: {capacity: [{model: a, file: {path: /a/b.img, size: 1G}}]}}`: "cannot be combined",
		`{nodeOverrides: [{name: a}, {name: a}]}`:                              "Duplicate value",
	} {
		_, err := tryManifest(t, server, clusterHead+"spec: "+spec)
		if refusal == "" {
			require.NoError(t, err, spec)
		} else {
			require.ErrorContains(t, err, refusal, spec)
		}
	}
}

func testFormedCluster(t *testing.T, server *apitest.Server) {
	ctx := t.Context()
	cluster := &v1alpha1.StorageCluster{ObjectMeta: metav1.ObjectMeta{Name: "formed"}}
	require.NoError(t, server.Create(ctx, cluster))
	require.NoError(t, server.Change(ctx, cluster, func() { cluster.Spec.ReplicationFactor = 2 }))

	cluster.Status.ShardMap = "formed-rf2"
	require.NoError(t, server.Status().Update(ctx, cluster))
	require.ErrorContains(t, server.Change(ctx, cluster, func() { cluster.Spec.ReplicationFactor = 3 }), "replicationFactor cannot change")
	require.ErrorContains(t, server.Change(ctx, cluster, func() { cluster.Spec.Shards = 8 }), "shards cannot change")
}

func testVolume(t *testing.T, server *apitest.Server) {
	ctx := t.Context()
	require.ErrorContains(t, server.Create(ctx, apitest.Volume("low", 255, 3)), "at least 256")
	odd := apitest.Volume("odd", 256, 3)
	odd.Spec.SizeBytes = 5000
	require.ErrorContains(t, server.Create(ctx, odd), "multiple of 4096")

	v := apitest.Volume("v", 256, 3)
	require.NoError(t, server.Create(ctx, v))
	require.Equal(t, v1alpha1.CompressionFast, v.Spec.Compression)
	require.EqualValues(t, 512, v.Spec.SectorSize)

	for i, step := range []struct {
		edit    func()
		refusal string
	}{
		{func() { v.Spec.Cluster = "other" }, "cluster cannot change"},
		{func() { v.Spec.ID = v1alpha1.NewID(999) }, "id cannot change"},
		{func() { v.Spec.UUID = odd.Spec.UUID }, "uuid cannot change"},
		{func() { v.Spec.SizeBytes *= 2 }, "sizeBytes cannot change"},
		{func() { v.Spec.ReplicationFactor = 1 }, "replicationFactor cannot change"},
		{func() { v.Spec.Compression = v1alpha1.CompressionNone }, "compression cannot change"},
		{func() { v.Spec.SectorSize = 4096 }, "sectorSize cannot change"},
		{func() { apitest.Attach(v, "a", false, "n"); v.Spec.AttachEpoch = 0 }, "raise attachEpoch"},
		{func() { apitest.Attach(v, "a", false, "n") }, ""},
		{func() { apitest.Attach(v, "a", false, "n") }, "at most one attachment"},
		{func() { v.Spec.Attachments[0].Gateways[0] = "m" }, "an attachment cannot change"},
		{func() { v.Spec.DeleteData = true }, "detach it first"},
		{func() { v.Spec.Attachments = nil }, ""},
		{func() { v.Spec.AttachEpoch = 0 }, "cannot fall"},
		{func() { v.Spec.AttachEpoch = 0; apitest.Attach(v, "a", false, "n") }, "never used twice"},
		{func() { v.Spec.DeleteData = true }, ""},
		{func() { v.Spec.DeleteData = false }, "cannot be taken back"},
	} {
		if err := server.Change(ctx, v, step.edit); step.refusal == "" {
			require.NoError(t, err, "step %d", i)
		} else {
			require.ErrorContains(t, err, step.refusal, "step %d", i)
		}
	}
}

// The map is as large as the schema allows, so that its rules are known to fit CEL's budget.
func testShardMap(t *testing.T, server *apitest.Server) {
	m := &v1alpha1.ShardMap{
		ObjectMeta: metav1.ObjectMeta{Name: "main-rf3"},
		Spec:       v1alpha1.ShardMapSpec{Cluster: "main", ReplicationFactor: 3, Version: 1},
	}
	for store := range uint64(256) {
		m.Spec.Members = append(m.Spec.Members, v1alpha1.Member{Store: v1alpha1.NewID(store), Node: "node"})
	}
	copies := []v1alpha1.ID{v1alpha1.NewID(1), v1alpha1.NewID(2), v1alpha1.NewID(3)}
	for range 1024 {
		m.Spec.Shards = append(m.Spec.Shards, v1alpha1.Shard{Epoch: 1, Primary: copies[0], InSync: copies})
	}
	stray := m.DeepCopy()
	stray.Spec.Shards[7].Primary = v1alpha1.NewID(9)
	require.ErrorContains(t, server.Create(t.Context(), stray), "the primary must be in sync")

	require.NoError(t, server.Create(t.Context(), m))
	require.NoError(t, server.Change(t.Context(), m, func() { m.Labels = map[string]string{"a": "b"} }))
	require.ErrorContains(t, server.Change(t.Context(), m, func() { m.Spec.Shards[0].Primary = copies[1] }), "cannot change")
}
