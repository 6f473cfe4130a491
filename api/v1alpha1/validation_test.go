package v1alpha1_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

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
	t.Run("every field", func(t *testing.T) { testEveryField(t, server) })
	t.Run("older Kubernetes", func(t *testing.T) { testCostWithoutMaxLength(t, server) })
	t.Run("formed cluster", func(t *testing.T) { testFormedCluster(t, server) })
	t.Run("volume", func(t *testing.T) { testVolume(t, server) })
	t.Run("shard map", func(t *testing.T) { testShardMap(t, server) })
	t.Run("stored before the rules", func(t *testing.T) { testStoredBeforeTheRules(t, server) })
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

	for _, page := range []string{"README.md", "docs/cluster.md", "docs/security.md", "docs/hardware.md", "docs/network.md"} {
		text, err := os.ReadFile(apitest.ConfigPath("..", page))
		require.NoError(t, err)
		samples := regexp.MustCompile("(?s)```yaml\n(?:.*?\n)??(spec:.*?)```").FindAllSubmatch(text, -1)
		require.NotEmpty(t, samples, page)
		for _, sample := range samples {
			_, err = tryManifest(t, server, clusterHead+string(sample[1]))
			require.NoError(t, err, page)
		}
	}

	for _, rest := range []string{"", "spec:"} {
		bare, err := tryManifest(t, server, clusterHead+rest)
		require.NoError(t, err)
		require.Equal(t, map[string]any{
			"replicationFactor": int64(3), "shards": int64(256), "cores": int64(1), "failureTimeout": "3s", "rebuildAfter": "10m",
			"security":         map[string]any{"hostAuthentication": true},
			"workloadFailover": map[string]any{"enabled": true, "after": "60s"},
			"scrub":            map[string]any{"enabled": true, "interval": "168h", "rate": "32Mi"},
		}, bare.Object["spec"])
	}
}

func testClusterSpec(t *testing.T, server *apitest.Server) {
	for spec, refusal := range map[string]string{
		`{driveFormat: 2}`:                       "",
		`{driveFormat: 1}`:                       "can only be 2",
		`{driveFormat: 3}`:                       "can only be 2",
		`{memory: 256Mi, cpu: 400m}`:             "",
		`{memory: 1073741824, cpu: 2, cores: 2}`: "",
		`{memory: 1.5Gi, cpu: "0.5"}`:            "",
		`{drives: {cache: [], capacity: [{rotational: false, maxSize: 2T}]}}`: "",
		`{drives: {capacity: [{file: {path: /a b/c.img, size: 16Ti}}]}}`:      "",
		`{nodeOverrides: [{name: a}]}`:                                        "",

		`{accelerator: off}`: "",
		`{accelerator: "off", driver: vfio, vmd: true, hugepages: true, polling: true}`:         "",
		`{accelerator: required, network: {subnets: [10.1.0.5/24, "fd00:1::/64"], rdma: true}}`: "",
		`{drives: {cache: [{auto: true}], capacity: [{transport: nvme}]}}`:                      "",
		`{accelerator: on}`:                "preferred",
		`{accelerator: {}}`:                "preferred",
		`{driver: spdk}`:                   "vfio",
		`{vmd: true}`:                      "needs driver: vfio",
		`{network: {subnets: [10.1.0.0]}}`: "like 10.1.0.0/24",
		`{network: {subnets: [10.1.0.0/24, 10.2.0.0/24, 10.3.0.0/24]}}`:     "at most 2",
		`{drives: {cache: [{auto: false}], capacity: [{transport: nvme}]}}`: "leave it out",

		`{replicationFactor: 0}`: "greater than or equal to 1",
		`{replicationFactor: 4}`: "less than or equal to 3",
		`{replicas: 3}`:          `unknown field "spec.replicas"`,
		`{memory: 512m}`:         "memory must be from 256Mi",
		`{memory: 1GB}`:          "written like 512Mi",
		`{memory: "1e9.5"}`:      "written like 512Mi",
		`{cores: 0}`:             "greater than or equal to 1",
		`{cores: 17}`:            "less than or equal to 16",

		`{cpu: 0.5}`:     "",
		`{cpu: .1}`:      "",
		`{cpu: 256.0}`:   "",
		`{cpu: 256000m}`: "",
		`{cpu: "2"}`:     "",
		`{cpu: 0}`:       "greater than 0",
		`{cpu: 0.05}`:    "greater than or equal to 0.1",
		`{cpu: 500}`:     "less than or equal to 256",
		`{cpu: 99m}`:     "cpu must be from 100m",
		`{cpu: 500M}`:    "cpu must be from 100m",
		`{cpu: "0,5"}`:   "written like 500m, 0.5 or 2",
		`{cpu: 2 cores}`: "written like 500m, 0.5 or 2",

		`{drives: {capacity: [{minSize: 1.5T, maxSize: 1500G}, {minSize: 0}]}}`: "",
		`{drives: {capacity: [{minSize: 1.1Gi, maxSize: 2e12}]}}`:               "",
		`{drives: {capacity: [{minSize: 900m}]}}`:                               "a small m means thousandths",
		`{drives: {capacity: [{minSize: 900}]}}`:                                "is in bytes",
		`{drives: {capacity: [{minSize: -1Gi}]}}`:                               "at least 1M",
		`{drives: {cache: [{maxSize: 2000m}], capacity: [{model: a}]}}`:         "at least 1M",
		`{drives: {capacity: [{minSize: 1Ti, maxSize: 1T}]}}`:                   "above maxSize",
		`{nodeOverrides: [{name: a, drives: {capacity: [{minSize: 900m}]}}]}`:   "at least 1M",
		`{drives: {capacity: [{minSize: 2000000000000, maxSize: 900G}]}}`:       "above maxSize",

		`{failureTimeout: 1m30s, rebuildAfter: 1.5h}`:  "",
		`{failureTimeout: 1500ms, minCopies: 3}`:       "",
		`{failureDomain: topology.kubernetes.io/zone}`: "",
		`{failureTimeout: 500ms}`:                      "from 1s to 10m",
		`{failureTimeout: 11m}`:                        "from 1s to 10m",
		`{failureTimeout: "3"}`:                        "written like 3s",
		`{failureTimeout: 3}`:                          "must be of type string",
		`{rebuildAfter: 10 min}`:                       "written like 10m",
		`{rebuildAfter: 1d}`:                           "a day is 24h",
		`{rebuildAfter: 99999999999h}`:                 "from 1s to 8760h",
		`{minCopies: 0}`:                               "greater than or equal to 1",
		`{replicationFactor: 2, minCopies: 3}`:         "cannot exceed replicationFactor",
		`{failureDomain: rack=a}`:                      "the key of a node label",

		`{scrub: {interval: 12h, rate: 100M, at: 2027-01-31T02:00:00Z}}`: "",
		`{scrub: {enabled: false, rate: 1048576}}`:                       "",
		`{scrub: {interval: 7d}}`:                                        "a week is 168h",
		`{scrub: {rate: 32MB/s}}`:                                        "written like 32Mi",
		`{scrub: {rate: 32}}`:                                            "bytes a second",
		`{scrub: {at: "2027-01-31T02:00:00.5+05:30"}}`:                   "",
		`{scrub: {at: "2027-01-01t00:00:00z"}}`:                          "Write a time like 2027-01-31T02:00:00Z",
		`{scrub: {at: 2027-01-31 02:00}}`:                                "Write a time like",
		`{scrub: {at: now}}`:                                             "date-time",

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
		{func() { v.Spec.SizeBytes /= 2 }, "a volume cannot shrink"},
		{func() { v.Spec.ReplicationFactor = 1 }, "replicationFactor cannot change"},
		{func() { v.Spec.Origin = &v1alpha1.Origin{Kind: v1alpha1.KindVolume, VolumeID: v1alpha1.NewID(300)} }, "origin cannot change"},
		{func() { v.Spec.SectorSize = 4096 }, "sectorSize cannot change"},
		{func() { apitest.Attach(v, "a", false, "n"); v.Spec.AttachEpoch = 0 }, "raise attachEpoch"},
		{func() { apitest.Attach(v, "a", false, "n") }, ""},
		{func() { apitest.Attach(v, "a", false, "n") }, "at most one attachment"},
		{func() { v.Spec.Attachments[0].ReadOnly = true }, "an attachment cannot change"},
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
	m := &v1alpha1.ShardMap{ObjectMeta: metav1.ObjectMeta{Name: "main-rf3"}, Spec: v1alpha1.ShardMapSpec{
		Cluster: "main", ReplicationFactor: 3, Version: 1,
		Plan: v1alpha1.Plan{Version: 1, MinCopies: 2, FailureTimeout: metav1.Duration{Duration: time.Second}},
	}}
	spec := &m.Spec
	for store := range uint64(512) {
		spec.Members = append(spec.Members, v1alpha1.Member{Store: v1alpha1.NewID(store), Node: "node"})
		spec.Active = append(spec.Active, v1alpha1.NewID(store))
	}
	a, b, c := v1alpha1.NewID(1), v1alpha1.NewID(2), v1alpha1.NewID(3)
	for range 1024 {
		spec.Shards = append(spec.Shards, v1alpha1.Shard{Epoch: 1, Primary: a, InSync: []v1alpha1.ID{a, b, c}})
		spec.Plan.Shards = append(spec.Plan.Shards, v1alpha1.PlannedShard{Homes: []v1alpha1.ID{a, b, c}})
	}
	require.NoError(t, server.Create(t.Context(), m))

	for i, step := range []struct {
		edit    func()
		refusal string
	}{
		{func() { spec.Cluster = "other" }, "cluster cannot change"},
		{func() { spec.ClusterID = "other" }, "clusterID cannot change"},
		{func() { spec.ReplicationFactor = 2 }, "replicationFactor cannot change"},
		{func() { spec.Shards[0].Primary = b }, "only with a higher version"},
		{func() { spec.Active = spec.Active[1:] }, "only with a higher version"},
		{func() { spec.Lineage = []v1alpha1.ID{a} }, "only with a higher version"},
		{func() { spec.Version++; spec.Shards[7].Primary = v1alpha1.NewID(9) }, "the primary must be in sync"},
		{func() { spec.Version++; spec.Shards = spec.Shards[1:] }, "number of shards cannot change"},
		{func() { spec.Version++; spec.Shards[0].Primary = b; spec.Lineage = []v1alpha1.ID{a} }, ""},
		{func() { spec.Version-- }, "version cannot fall"},
		{func() { spec.Plan.Shards[0].Homes = []v1alpha1.ID{b, a, c} }, "a plan changes only"},
		{func() { spec.Plan.Version++; spec.Plan.Shards[0].Homes[0] = b }, "homes must differ"},
		{func() { spec.Plan.Version++; spec.Plan.Shards = spec.Plan.Shards[1:] }, "must list every shard"},
		{func() { spec.Plan.Version++; spec.Plan.MinCopies = 4 }, "cannot exceed"},
		{func() { spec.Plan.Version++; spec.Plan.FailureTimeout.Duration = time.Hour }, "from 1s to 10m"},
		{func() { spec.Plan.Version++; spec.Plan.Aligned = true }, "aligned cannot change"},
		{func() { spec.Plan.Version += 5; spec.Plan.MinCopies = 1 }, ""},
		{func() { spec.Plan.Version-- }, "a plan changes only"},
		{func() { spec.Members = spec.Members[1:] }, ""},
	} {
		*spec = v1alpha1.ShardMapSpec{}
		if err := server.Change(t.Context(), m, step.edit); step.refusal == "" {
			require.NoError(t, err, "step %d", i)
		} else {
			require.ErrorContains(t, err, step.refusal, "step %d", i)
		}
	}
}

func TestABareOffIsRead(t *testing.T) {
	var spec v1alpha1.StorageClusterSpec
	require.NoError(t, spec.Accelerator.UnmarshalJSON([]byte("false")))
	require.Equal(t, v1alpha1.AcceleratorOff, spec.Accelerator)
	require.NoError(t, yaml.Unmarshal([]byte("accelerator: preferred"), &spec))
	require.True(t, spec.Accelerator.IsOn())
}
