package kube

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
)

// ObjectName names the object for one of a node's devices.
func ObjectName(node, identity string) string {
	prefix := strings.TrimRight(node[:min(len(node), 200)], ".-")
	return fmt.Sprintf("%s-%.5x", prefix, sha256.Sum256([]byte(node+"\n"+identity)))
}

// SyncOwned creates and deletes objects until a StorageNode owns just those with these names.
// update sets the status of the one at an index of names, and says whether that changed it.
func SyncOwned[T any, P interface {
	*T
	client.Object
}](ctx context.Context, api client.Client, node *v1alpha1.StorageNode, listed []T, names []string, update func(index int, object P) bool) error {
	existing := map[string]P{}
	for i := range listed {
		if object := P(&listed[i]); slices.Contains(names, object.GetName()) && metav1.IsControlledBy(object, node) {
			existing[object.GetName()] = object
		} else if err := api.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	for i, name := range names {
		object := existing[name]
		if object == nil {
			object = new(T)
			object.SetName(name)
			object.SetOwnerReferences(v1alpha1.OwnedBy("StorageNode", node))
			err := api.Create(ctx, object)
			if apierrors.IsAlreadyExists(err) { // It has no status yet, so the list missed it.
				err = api.Get(ctx, client.ObjectKeyFromObject(object), object)
			}
			if err != nil {
				return err
			}
		}
		if update(i, object) {
			if err := api.Status().Update(ctx, object); err != nil {
				return err
			}
		}
	}
	return nil
}
