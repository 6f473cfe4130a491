// Package membership keeps the ShardMaps in the API in step with the engine's: it stores the
// versions that the engine proposes, and puts back those that etcd has lost.
//
// The engine judges which map may be written, so its safety rules have no copy here.
//
// Nothing here reads the cache. A watch can hang with its server, or outlive a restore of etcd.
package membership

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/kube"
)

// shardMaps is the access to ShardMaps that both controllers need.
type shardMaps struct {
	cfg config.Config
	api kube.API
}

// get reads a map of the cluster that the engine serves. It refuses one of a later cluster with the same name.
func (s shardMaps) get(ctx context.Context, engine *enginepb.Status, id uint32) (*v1alpha1.ShardMap, error) {
	stored, err := kube.Get[v1alpha1.ShardMap](ctx, s.api.Servers, client.ObjectKey{Name: v1alpha1.ShardMapName(s.cfg.Cluster, int32(id))})
	if err == nil && stored.Spec.ClusterID != engine.GetCluster() {
		return nil, fmt.Errorf("ShardMap %q is for cluster %s, and the engine serves %q", stored.Name, stored.Spec.ClusterID, engine.GetCluster())
	}
	return stored, err
}

// announce logs a change of a map, and records an event about it. It never blocks.
func (s shardMaps) announce(ctx context.Context, m *v1alpha1.ShardMap, eventType, reason, note string) {
	log.FromContext(ctx).Info(note, "shardMap", m.Name, "version", m.Spec.Version)
	event := kube.NewEvent(s.cfg.Node, "ShardMap", m, reason, note)
	event.Type = eventType
	s.api.Events.Record(event)
}
