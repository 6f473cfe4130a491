package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// A cache can outlive a restore of etcd and hide it, so the API is also read at this pace.
const restoreInterval = 30 * time.Second

// restore writes back each map of which the engine has a later version than the API. Every version
// was in the API before any engine had it, so that shows that etcd was restored.
func (a *agent) restore(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	// The reporter tells of an engine that does not answer.
	status, _ := a.status(ctx)
	for _, held := range status.GetMaps() {
		stored, err := a.liveMap(ctx, status, held.GetId())
		if err == nil && uint64(stored.Spec.Version) < held.GetVersion() {
			err = a.writeBack(ctx, stored)
		}
		if err != nil {
			return restoreInterval / 10, ignoreStale(err)
		}
	}
	return restoreInterval, nil
}

func (a *agent) writeBack(ctx context.Context, stored *v1alpha1.ShardMap) error {
	catalog, err := a.engine.Catalog(ctx)
	if err != nil {
		return err
	}
	for _, m := range catalog.GetMaps() {
		if int32(m.GetId()) == stored.Spec.ReplicationFactor && int64(m.GetVersion()) > stored.Spec.Version {
			if _, err = a.servers.update(ctx, withEngineMap(stored, m)); err != nil {
				return err
			}
			a.announce(ctx, stored, corev1.EventTypeWarning, "MapRestored", fmt.Sprintf(
				"ShardMap %q was back at version %d, as after a restore of etcd. Node %q put version %d back from its drives.",
				stored.Name, stored.Spec.Version, a.Node, m.GetVersion()))
		}
	}
	return nil
}

// ahead is true when etcd was restored, and also while the cache lags.
func ahead(status *enginepb.Status, shardMaps []v1alpha1.ShardMap) bool {
	return slices.ContainsFunc(shardMaps, func(m v1alpha1.ShardMap) bool {
		return slices.ContainsFunc(status.GetMaps(), func(held *enginepb.MapStatus) bool {
			return int32(held.GetId()) == m.Spec.ReplicationFactor && int64(held.GetVersion()) > m.Spec.Version
		})
	})
}
