package controller

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/api/resource"

	"orlop.io/orlop/api/v1alpha1"
)

const (
	// Keys with this prefix are the sidecars', which check them themselves.
	provisionerPrefix = "csi.storage.k8s.io/"
	fsTypeKey         = provisionerPrefix + "fstype"
	claimNameKey      = provisionerPrefix + "pvc/name"
	claimNamespaceKey = provisionerPrefix + "pvc/namespace"

	// A class's parameters cannot be edited.
	recreateClass = "Delete the StorageClass and create it again; a pending claim then goes on by itself"
	useOtherClass = "Create another VolumeAttributesClass, and name that in the claim"
)

// parameter is one that users write.
type parameter struct {
	// It cannot change once the volume exists.
	fixed bool
	// set's error completes "but must be".
	set func(spec *v1alpha1.VolumeSpec, value string) error
}

var parameters = map[string]parameter{
	"compression": {set: func(spec *v1alpha1.VolumeSpec, value string) error {
		spec.Compression = v1alpha1.Compression(value)
		return must(slices.Contains([]string{"none", "fast", "dense"}, value), "none, fast (LZ4) or dense (zstd)")
	}},
	"dedupe": {set: func(spec *v1alpha1.VolumeSpec, value string) error {
		spec.Dedupe = new(value == "true")
		return must(value == "true" || value == "false", `"true" or "false"`)
	}},
	"iopsLimit": {set: func(spec *v1alpha1.VolumeSpec, value string) (err error) {
		spec.IOPSLimit, err = parseLimit(value, 1, `a whole number of reads and writes a second, such as "5000" or 5k`)
		return err
	}},
	"bandwidthLimit": {set: func(spec *v1alpha1.VolumeSpec, value string) (err error) {
		spec.BandwidthLimit, err = parseLimit(value, v1alpha1.LeastBandwidthLimit, "at least 64Ki bytes a second, written like 200Mi")
		return err
	}},
	"sectorSize": {fixed: true, set: func(spec *v1alpha1.VolumeSpec, value string) error {
		size, _ := strconv.ParseInt(value, 10, 32)
		spec.SectorSize = int32(size)
		return must(size == 512 || size == 4096, `"512" or "4096"`)
	}},
	"replicationFactor": {fixed: true, set: func(spec *v1alpha1.VolumeSpec, value string) error {
		copies, _ := strconv.ParseInt(value, 10, 32)
		spec.ReplicationFactor = int32(copies)
		return must(slices.Contains([]string{"1", "2", "3"}, value), `"1", "2" or "3"`)
	}},
	"reserve": {fixed: true, set: func(spec *v1alpha1.VolumeSpec, value string) error {
		spec.Reserve = value == "true"
		return must(value == "true" || value == "false", `"true" or "false"`)
	}},
	fsTypeKey: {fixed: true, set: func(*v1alpha1.VolumeSpec, string) error { return nil }},
}

func must(holds bool, be string) error {
	if holds {
		return nil
	}
	return errors.New(be)
}

func parseLimit(value string, least int64, be string) (int64, error) {
	quantity, err := resource.ParseQuantity(value)
	limit := quantity.Value()
	isWhole := err == nil && quantity.CmpInt64(limit) == 0
	return limit, must(isWhole && (limit == 0 || limit >= least && limit <= v1alpha1.MaxLimit), be+`, up to 1Ti, or "0" for no limit`)
}

// applyClass sets what a StorageClass's parameters say, and leaves the rest.
func applyClass(spec *v1alpha1.VolumeSpec, given map[string]string) error {
	// The provisioner takes an older spelling of fsTypeKey too.
	own := maps.Clone(given)
	maps.DeleteFunc(own, func(key, _ string) bool {
		return strings.HasPrefix(key, provisionerPrefix) || strings.EqualFold(key, "fstype")
	})
	if err := apply(spec, own); err != nil {
		return fmt.Errorf("StorageClass %w %s", err, recreateClass)
	}
	return nil
}

// applyAttributes does the same for a VolumeAttributesClass.
func applyAttributes(spec *v1alpha1.VolumeSpec, given map[string]string) error {
	own := maps.Clone(given)
	maps.DeleteFunc(own, func(key, _ string) bool { return strings.HasPrefix(key, provisionerPrefix) && key != fsTypeKey })
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if parameters[key].fixed {
			return fmt.Errorf("VolumeAttributesClass parameter %q cannot change, and belongs in a StorageClass. %s", key, useOtherClass)
		}
	}
	if err := apply(spec, own); err != nil {
		return fmt.Errorf("VolumeAttributesClass %w %s", err, useOtherClass)
	}
	return nil
}

func apply(spec *v1alpha1.VolumeSpec, given map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(given)) {
		known, exists := parameters[key]
		if !exists {
			return fmt.Errorf("parameter %q is unknown. %s", key, suggest(key))
		}
		if err := known.set(spec, given[key]); err != nil {
			return fmt.Errorf("parameter %q is %q, but must be %w%s", key, given[key], err, ".")
		}
	}
	if !spec.Reserve {
		return nil
	}
	spec.Dedupe = new(false)
	return must(given["dedupe"] != "true", `parameter "dedupe" cannot be "true" for a volume with a reserve, since overwriting a shared block frees nothing.`)
}

func suggest(unknown string) string {
	const mostEdits = 3
	keys := slices.Sorted(maps.Keys(parameters))
	for _, key := range keys {
		if levenshtein.ComputeDistance(strings.ToLower(path.Base(unknown)), strings.ToLower(path.Base(key))) <= mostEdits {
			return fmt.Sprintf("Did you mean %q?", key)
		}
	}
	return fmt.Sprintf("The parameters are %s.", strings.Join(keys, ", "))
}

// policy is what the parameters come to, for comparison and for messages.
func policy(spec *v1alpha1.VolumeSpec) string {
	return fmt.Sprintf("compression %s, dedupe %t, sectorSize %d, replicationFactor %d, reserve %t, iopsLimit %d and bandwidthLimit %s",
		spec.Compression, spec.Dedupes(), spec.SectorSize, spec.ReplicationFactor, spec.Reserve, spec.IOPSLimit, quantity(spec.BandwidthLimit))
}
