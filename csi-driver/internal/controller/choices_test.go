package controller

import (
	"fmt"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/csitest"
)

func TestParameters(t *testing.T) {
	parseParameters := func(given map[string]string) (v1alpha1.VolumeSpec, error) {
		return specFor(&csi.CreateVolumeRequest{Parameters: given, VolumeCapabilities: []*csi.VolumeCapability{csitest.Mount("")}}, defaultSectorSize)
	}
	parsed, err := parseParameters(map[string]string{
		"compression": "dense", "fsType": "xfs", "csi.storage.k8s.io/pv/name": "pv",
		"dedupe": "false", "sectorSize": "4096", "iopsLimit": "1.5k", "bandwidthLimit": "200Mi",
		"csi.storage.k8s.io/pvc/name": "data", "csi.storage.k8s.io/pvc/namespace": "shop",
	})
	require.NoError(t, err)
	require.Equal(t, v1alpha1.VolumeSpec{
		Compression: "dense", Dedupe: new(false), SectorSize: 4096, IOPSLimit: 1500, BandwidthLimit: 200 << 20,
		Claim: v1alpha1.ClaimReference{Namespace: "shop", Name: "data"},
	}, parsed)
	parsed, err = parseParameters(nil)
	require.NoError(t, err)
	require.Equal(t, "compression fast, dedupe true, sectorSize 512, replicationFactor 0, reserve false, iopsLimit 0 and bandwidthLimit 0", policy(&parsed))

	for key, hint := range map[string]string{
		"compressoin":               `Did you mean "compression"?`,
		"Compression":               `Did you mean "compression"?`,
		"compress":                  `Did you mean "compression"?`,
		"orlop.io/compression":      `Did you mean "compression"?`,
		"fs_type":                   `Did you mean "csi.storage.k8s.io/fstype"?`,
		"csi.storage.k8s.io.fstype": `The parameters are`,
		"csi.storage.io/fstype":     `Did you mean "csi.storage.k8s.io/fstype"?`,
		"numberOfReplicas":          "The parameters are bandwidthLimit, compression, csi.storage.k8s.io/fstype, dedupe, iopsLimit, replicationFactor, reserve, sectorSize.",
		"iopslimit":                 `Did you mean "iopsLimit"?`,
		"dedup":                     `Did you mean "dedupe"?`,
	} {
		_, err := parseParameters(map[string]string{key: "fast"})
		require.ErrorContains(t, err, fmt.Sprintf("parameter %q is unknown. %s", key, hint))
		require.ErrorContains(t, err, "create it again")
	}
	for key, wrong := range map[string]struct {
		must   string
		values []string
	}{
		"compression":    {"none, fast (LZ4) or dense (zstd)", []string{"", "zstd", "Dense", "true"}},
		"dedupe":         {`"true" or "false"`, []string{"", "yes", "off"}},
		"sectorSize":     {`"512" or "4096"`, []string{"", "4k", "1024"}},
		"iopsLimit":      {"a whole number", []string{"", "-1", "0.5", "5,000", "1e30"}},
		"bandwidthLimit": {"at least 64Ki bytes a second, written like 200Mi", []string{"100", "200MB/s", "200m", "2Ti"}},
	} {
		for _, value := range wrong.values {
			_, err := parseParameters(map[string]string{key: value})
			require.ErrorContains(t, err, fmt.Sprintf("parameter %q is %q, but must be %s", key, value, wrong.must))
		}
	}
}

func TestAttributesOverrideTheClassAndLeaveTheRest(t *testing.T) {
	request := &csi.CreateVolumeRequest{
		Parameters: map[string]string{"compression": "none", "iopsLimit": "100"}, MutableParameters: map[string]string{"iopsLimit": "0"},
		VolumeCapabilities: []*csi.VolumeCapability{csitest.Block()},
	}
	spec, err := specFor(request, 4096)
	require.NoError(t, err)
	require.Equal(t, "compression none, dedupe true, sectorSize 4096, replicationFactor 0, reserve false, iopsLimit 0 and bandwidthLimit 0", policy(&spec))
	for _, key := range []string{"sectorSize", fsTypeKey} {
		require.ErrorContains(t, applyAttributes(&spec, map[string]string{key: "4096"}), "cannot change, and belongs in a StorageClass")
	}
}

func TestSizes(t *testing.T) {
	block, ext4, xfs := csitest.Block(), csitest.Mount(""), csitest.Mount("xfs")
	for _, test := range []struct {
		use             *csi.VolumeCapability
		required, limit int64
		size            int64
		refusal         string
	}{
		{use: block, size: 1 << 30},
		{use: block, required: 1, size: 4096},
		{use: block, required: 1e9, size: 1000001536},
		{use: block, limit: 10000, size: 8192},
		{use: block, required: 1 << 50, size: 1 << 50},
		{use: ext4, required: 1 << 20, size: 16 << 20},
		{use: ext4, required: 64 << 40, limit: 64 << 40, size: 64 << 40},
		{use: xfs, required: 100 << 20, size: 300 << 20},
		{use: xfs, required: 1 << 50, size: 1 << 50},
		{use: block, required: 1<<63 - 1, refusal: "above the largest volume, 1Pi"},
		{use: ext4, required: 257 << 40, refusal: "257Ti is above the largest ext4 volume, 256Ti"},
		{use: xfs, required: 100 << 20, limit: 100 << 20, refusal: "needs at least 300Mi"},
		{use: block, required: 5000, limit: 5000, refusal: "needs at least 8Ki"},
		{use: block, limit: 1, refusal: "needs at least 4Ki"},
		{use: block, required: -1, refusal: "negative"},
	} {
		size, err := chooseSize(&csi.CapacityRange{RequiredBytes: test.required, LimitBytes: test.limit}, []*csi.VolumeCapability{test.use})
		if test.refusal != "" {
			require.ErrorContains(t, err, test.refusal)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, test.size, size.chosen)
	}
}
