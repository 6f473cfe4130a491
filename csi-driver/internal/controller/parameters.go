package controller

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	compressionKey = "compression"

	// Keys with this prefix are the provisioner's, which checks them itself.
	provisionerPrefix = "csi.storage.k8s.io/"
	fsTypeKey         = provisionerPrefix + "fstype"
	claimNameKey      = provisionerPrefix + "pvc/name"
	claimNamespaceKey = provisionerPrefix + "pvc/namespace"

	// A StorageClass's parameters cannot be edited.
	recreateClass = "Delete the StorageClass and create it again; a pending claim then goes on by itself"
)

// classKeys are the parameters that users write.
var classKeys = []string{compressionKey, fsTypeKey}

type parameters struct {
	compression v1alpha1.Compression
	claim       v1alpha1.ClaimReference
}

func parseParameters(given map[string]string) (parameters, error) {
	parsed := parameters{
		compression: v1alpha1.CompressionFast,
		claim:       v1alpha1.ClaimReference{Namespace: given[claimNamespaceKey], Name: given[claimNameKey]},
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		switch {
		case key == compressionKey:
			parsed.compression = v1alpha1.Compression(given[key])
		case strings.EqualFold(key, "fstype"):
			// The provisioner takes this older spelling of fsTypeKey too.
		case !strings.HasPrefix(key, provisionerPrefix):
			return parameters{}, fmt.Errorf("StorageClass parameter %q is unknown. %s %s", key, suggest(key), recreateClass)
		}
	}
	switch parsed.compression {
	case v1alpha1.CompressionNone, v1alpha1.CompressionFast, v1alpha1.CompressionDense:
		return parsed, nil
	default:
		return parameters{}, fmt.Errorf("StorageClass parameter %q is %q, but must be none, fast (LZ4) or dense (zstd). %s",
			compressionKey, parsed.compression, recreateClass)
	}
}

func suggest(unknown string) string {
	const mostEdits = 3
	for _, key := range classKeys {
		if levenshtein.ComputeDistance(strings.ToLower(path.Base(unknown)), path.Base(key)) <= mostEdits {
			return fmt.Sprintf("Did you mean %q?", key)
		}
	}
	return fmt.Sprintf("The parameters are %s.", strings.Join(classKeys, " and "))
}
