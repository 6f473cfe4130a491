package controller

import (
	"maps"
	"slices"
	"strings"
)

// addedAnnotation lists the annotations that the operator added to an object that is not its own.
const addedAnnotation = "orlop.io/added-annotations"

// annotate returns the annotations with these keys set to "true", or without them.
// It leaves alone a key that an administrator has set or changed.
func annotate(have map[string]string, keys []string, on bool) map[string]string {
	next := map[string]string{}
	maps.Copy(next, have)
	var added []string
	for _, key := range keys {
		value, found := have[key]
		if found && (value != "true" || !slices.Contains(strings.Split(have[addedAnnotation], ","), key)) {
			continue
		}
		if delete(next, key); on {
			next[key], added = "true", append(added, key)
		}
	}
	if delete(next, addedAnnotation); len(added) > 0 {
		next[addedAnnotation] = strings.Join(added, ",")
	}
	return next
}
