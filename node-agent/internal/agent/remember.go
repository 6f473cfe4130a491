package agent

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

// +kubebuilder:rbac:groups="",namespace=orlop-system,resources=secrets,verbs=get

const (
	// How long the Secret gets before the saved key stands in for it.
	keyPatience = time.Second
	// The engine refuses a shorter key.
	minKeyBytes = 16
)

// remember saves what reopens the store that the engine serves.
func (k *keeper) remember(ctx context.Context, plan *claim.Plan, store v1alpha1.ID) error {
	next := lastOpen{ClusterID: plan.Target.ClusterID, Key: k.last.Key, Store: store, Adopter: cmp.Or(plan.Target.Adopter, k.last.Adopter)}
	if store == k.last.Store {
		next.Maps, next.Pinned = k.last.Maps, k.last.Pinned
	}
	for _, finding := range plan.Findings {
		if finding.Type == v1alpha1.DriveFile && finding.Reason == v1alpha1.ReasonClaimed {
			next.Files = append(next.Files, finding.Path)
		}
	}
	if k.last.ClusterID == next.ClusterID {
		for _, path := range slices.Concat(k.last.FormerFiles, k.last.Files) {
			if !slices.Contains(next.Files, path) {
				next.FormerFiles = append(next.FormerFiles, path)
			}
		}
	}
	if k.keyChecked && reflect.DeepEqual(next, k.last) {
		return nil
	}
	key, fromSecret, err := k.key(ctx, &plan.Target)
	if next.Key = key; !fromSecret && k.openedWith != "" && !k.staleKey {
		// The Secret may have answered for the Open and not now.
		next.Key = k.openedWith
	}
	if err == nil && !reflect.DeepEqual(next, k.last) {
		err = next.save(k.StateDir)
	}
	if err != nil {
		k.surveyDue = time.Now().Add(eagerSurveyInterval)
		return fmt.Errorf("saving the state in %s: %w", k.StateDir, err)
	}
	if k.last.ClusterID == next.ClusterID && next.Key != k.last.Key && next.Key != k.openedWith {
		k.staleKey = true
	}
	k.last, k.keyChecked = next, fromSecret
	return nil
}

func (k *keeper) rememberMaps(status *enginepb.Status) error {
	next := k.last
	next.Maps = map[uint32]uint64{}
	for _, m := range status.GetMaps() {
		next.Maps[m.GetId()] = m.GetVersion()
	}
	next.Pinned = nil
	for _, volume := range status.GetVolumes() {
		if volume.GetMap() == enginepb.PinnedMap && !volume.GetPurged() {
			next.Pinned = append(next.Pinned, v1alpha1.NewID(volume.GetId()))
		}
	}
	if len(next.Maps) == 0 || v1alpha1.NewID(status.GetStore()) != next.Store || reflect.DeepEqual(next, k.last) {
		return nil
	}
	return k.save(next)
}

func (k *keeper) save(next lastOpen) error {
	err := next.save(k.StateDir)
	if err == nil {
		k.last = next
	}
	return err
}

// key prefers the Secret, because the node may have missed an adoption, which changes the key.
func (k *keeper) key(ctx context.Context, target *claim.Target) (key string, fromSecret bool, err error) {
	saved := k.last.ClusterID == target.ClusterID
	adopting := target.Adopter != "" && target.Adopter != k.last.Adopter
	patience := apiTimeout
	if saved && !adopting {
		patience = keyPatience
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	key, err = k.secretKey(ctx, target.ClusterID)
	if err != nil && saved && (!adopting || apierrors.IsNotFound(err)) {
		return k.last.Key, false, nil
	}
	return key, err == nil, err
}

func (k *keeper) secretKey(ctx context.Context, clusterID string) (string, error) {
	secret := &corev1.Secret{}
	name := client.ObjectKey{Namespace: k.Namespace, Name: v1alpha1.SecretName(k.Cluster)}
	if err := k.api.Get(ctx, name, secret); err != nil {
		return "", fmt.Errorf("reading the cluster's key: %w", err)
	}
	if id := string(secret.Data[v1alpha1.SecretIDField]); id != clusterID {
		return "", fmt.Errorf("the Secret %s is for cluster %q, not %s; restore the right one", name, id, clusterID)
	}
	key := secret.Data[v1alpha1.SecretKeyField]
	if len(key) < minKeyBytes {
		return "", fmt.Errorf("the Secret %s has a key of under %d bytes; restore the right one", name, minKeyBytes)
	}
	return string(key), nil
}
