package drives

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/kube"
	"orlop.io/orlop/node-agent/internal/statedir"
)

// +kubebuilder:rbac:groups="",namespace=orlop-system,resources=secrets,verbs=get

const (
	// How long the Secret gets before the saved key is used in its place.
	keyTimeout = time.Second
	// The Secret is not watched, and may be made again by hand.
	keyCheckInterval = 5 * time.Minute
	// The engine refuses a shorter key.
	minKeyBytes = 16
)

// storeState owns the file that reopens the store without the API, and the cluster's key in it.
type storeState struct {
	cfg config.Config
	api client.Reader
	// What the file holds. It is atomic because queries are checked against its key.
	last atomic.Pointer[statedir.LastOpen]
	// The key of this agent's last Open.
	openedWith string
	// The engine runs with a key that an adoption has replaced.
	staleKey bool
	// When the saved key was last compared with the Secret, or zero if not since the last Open.
	keyCheckedAt time.Time
	// The Secret was last seen with another key, which no adoption explains.
	secretDiffers bool
}

// loadStoreState returns a usable value with an error too.
func loadStoreState(cfg config.Config, api client.Reader) (*storeState, error) {
	s := &storeState{cfg: cfg, api: api}
	last, err := statedir.LoadLastOpen(cfg.StateDir)
	s.last.Store(&last)
	return s, err
}

func (s *storeState) saved() statedir.LastOpen { return *s.last.Load() }

func (s *storeState) save(next statedir.LastOpen) error {
	err := next.Save(s.cfg.StateDir)
	if err == nil {
		s.last.Store(&next)
	}
	return err
}

// files are the file drives of the saved store, if that is of this cluster.
func (s *storeState) files(clusterID string) []string {
	if last := s.saved(); last.ClusterID == clusterID {
		return last.Files
	}
	return nil
}

// noteCluster marks the saved store as superseded if the API has another cluster now. Otherwise a
// start with a slow API would open the old store each time, and keep the new cluster off the node.
func (s *storeState) noteCluster(id string) error {
	next := s.saved()
	if next.ClusterID == "" || next.ClusterID == id || next.Superseded {
		return nil
	}
	next.Superseded = true
	return s.save(next)
}

// noteDiscard records that the engine is about to replace this store.
func (s *storeState) noteDiscard(store v1alpha1.ID) error {
	next := s.saved()
	if next.Store != store {
		return nil
	}
	next.Discarded = true
	return s.save(next)
}

// remember saves what reopens the store that the engine serves.
func (s *storeState) remember(ctx context.Context, plan *claim.Plan, store v1alpha1.ID) error {
	last := s.saved()
	next := statedir.LastOpen{ClusterID: plan.Target.ClusterID, Key: last.Key, Store: store, Adopter: cmp.Or(plan.Target.Adopter, last.Adopter)}
	if store == last.Store {
		next.Maps, next.Pinned = last.Maps, last.Pinned
	}
	for _, finding := range plan.Findings {
		if finding.Type == v1alpha1.DriveFile && finding.Reason == v1alpha1.ReasonClaimed {
			next.Files = append(next.Files, finding.Path)
		}
	}
	if last.ClusterID == next.ClusterID {
		next.ClusterUID, next.FormerKeys = last.ClusterUID, last.FormerKeys
		for _, path := range slices.Concat(last.FormerFiles, last.Files) {
			if !slices.Contains(next.Files, path) {
				next.FormerFiles = append(next.FormerFiles, path)
			}
		}
	}
	if time.Since(s.keyCheckedAt) < keyCheckInterval && !s.isNewObject(&plan.Target) && reflect.DeepEqual(next, last) {
		return nil
	}
	key, fromSecret, err := s.key(ctx, &plan.Target)
	if next.Key = key; !fromSecret && s.openedWith != "" && !s.staleKey {
		// The Secret cannot be read now, but the Open may have got a newer key from it.
		next.Key = s.openedWith
	}
	if fromSecret {
		next.ClusterUID = cmp.Or(plan.Target.ClusterUID, next.ClusterUID)
	}
	replaced := last.ClusterID == next.ClusterID && next.Key != last.Key
	if replaced {
		next.FormerKeys = append(slices.Clone(last.FormerKeys), last.Key)
	}
	if err == nil && !reflect.DeepEqual(next, last) {
		err = s.save(next)
	}
	if err != nil {
		return fmt.Errorf("saving the state in %s: %w", s.cfg.StateDir, err)
	}
	if replaced && next.Key != s.openedWith {
		s.staleKey = true
	}
	if s.keyCheckedAt = (time.Time{}); fromSecret {
		s.keyCheckedAt = time.Now()
	}
	return nil
}

// rememberMaps saves the maps' versions and the pinned volumes, which decide later whether a failed store may be given up.
func (s *storeState) rememberMaps(status *enginepb.Status) error {
	last := s.saved()
	next := last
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
	if len(next.Maps) == 0 || v1alpha1.NewID(status.GetStore()) != next.Store || reflect.DeepEqual(next, last) {
		return nil
	}
	return s.save(next)
}

// keyForOpen returns the key to open the store with, and notes that the engine is to have it.
func (s *storeState) keyForOpen(ctx context.Context, target *claim.Target) (string, error) {
	key, _, err := s.key(ctx, target)
	if err == nil {
		s.openedWith, s.staleKey, s.keyCheckedAt = key, false, time.Time{}
	}
	return key, err
}

func (s *storeState) engineHasOldKey() bool { return s.staleKey }

// isNewObject is true if the StorageCluster was made after the key was saved. That is all that shows of a missed adoption.
func (s *storeState) isNewObject(target *claim.Target) bool {
	return target.ClusterUID != "" && target.ClusterUID != s.saved().ClusterUID
}

// key takes a new one from the Secret only after an adoption. Any other is a mistake, and would cut the node off from its peers.
func (s *storeState) key(ctx context.Context, target *claim.Target) (key string, fromSecret bool, err error) {
	last := s.saved()
	saved := last.ClusterID == target.ClusterID
	adopting := target.Adopter != "" && target.Adopter != last.Adopter
	timeout := kube.Timeout
	if saved && !adopting {
		timeout = keyTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	key, err = s.secretKey(ctx, target.ClusterID)
	if err != nil && saved && (!adopting || apierrors.IsNotFound(err)) {
		return last.Key, false, nil
	}
	// Release 0.1.0 saved no UID, which proves no adoption.
	if err == nil && saved && key != last.Key && target.Adopter == "" && (last.ClusterUID == "" || !s.isNewObject(target)) {
		// Without the StorageCluster, an adoption cannot be ruled out.
		s.secretDiffers = target.ClusterUID != ""
		return last.Key, false, nil
	}
	s.secretDiffers = false
	return key, err == nil, err
}

func (s *storeState) secretKey(ctx context.Context, clusterID string) (string, error) {
	secret := &corev1.Secret{}
	name := client.ObjectKey{Namespace: s.cfg.Namespace, Name: v1alpha1.SecretName(s.cfg.Cluster)}
	if err := s.api.Get(ctx, name, secret); err != nil {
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
